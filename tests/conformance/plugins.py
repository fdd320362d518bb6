"""Variants of the local backend, each installed as the plugin named like its class, in lower case."""

from drmaa2py.backend import Action, Dependencies, JobState
from drmaa2py_backends.local import LocalBackend


class Faithful(LocalBackend):
    is_fallback = False


class Minimal(Faithful):
    """Not broken: it only declares as little as a backend can."""

    def describe(self):
        return (
            super()
            .describe()
            ._replace(
                fields=frozenset(),
                actions=frozenset({Action.TERMINATE}),
                dependencies=Dependencies.NONE,
                max_array_size=1,
                throttles_arrays=False,
                reserves=False,
            )
        )


class GuessesSuccess(Faithful):
    def query(self, handles):
        return self._all_well(super().query(handles))

    def changes(self, timeout):
        return self._all_well(super().changes(timeout))

    def _all_well(self, reports):
        success = {"state": JobState.DONE, "reason": None, "exit_status": 0, "signal": None}
        return [each._replace(**success) if each.state is JobState.FAILED else each for each in reports]


class DropsVariable(Faithful):
    """Like a scheduler that reads variables line by line."""

    def submit(self, request):
        kept = {name: value for name, value in request.environment.items() if "\n" not in value}
        return super().submit(request._replace(environment=kept))


class SplitsArgument(Faithful):
    def submit(self, request):
        if request.direct:
            command, *args = request.direct.argv
            argv = [command, *(piece for arg in args for piece in arg.split(" "))]
            request = request._replace(direct=request.direct._replace(argv=argv))
        return super().submit(request)


class IgnoresSubmitAsHold(Faithful):
    def submit(self, request):
        return super().submit(request._replace(hold=False))


class IgnoresHold(Faithful):
    def control(self, action, targets):
        if action is not Action.HOLD:
            super().control(action, targets)
