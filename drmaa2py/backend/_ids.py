"""The spelling of jobs, arrays and tasks on a command line."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py.backend._messages import Handle, Target
from drmaa2py.backend._text import format_range, runs


class JobIds(NamedTuple):
    """How a scheduler spells ids. By default a job is `12`, a task `12.3`, and a run of tasks `12.3-5`."""

    job: str = "[1-9][0-9]{0,17}"
    """A regular expression for the id of a job or an array."""
    task: str = "{}.{}"
    """A task, from its array's id and its index; also a run of tasks, from a range such as `3-5`."""

    def checked(self, job_id: str) -> str:
        """A command would read other text as an option or a pattern, which could reach any number of jobs."""
        if not re.fullmatch(self.job, job_id, re.ASCII):
            raise InvalidArgumentException(f"{job_id!r} is no job id of this scheduler")
        return job_id

    def of_task(self, array_id: str, index: int | str) -> str:
        """One task, or with an index such as `3-5` a run of them."""
        return self.task.format(array_id, index)

    def parse(self, text: str) -> Target | None:
        """One job, array or task. None for text that is no id here."""
        _, before, after = map(re.escape, self.task.split("{}"))
        match = re.fullmatch(
            f"(?P<job>{self.job})(?:{before}(?P<index>[0-9]{{1,10}}){after})?", text, re.ASCII
        )
        return match and Target(Handle(match["job"]), (int(match["index"]),) if match["index"] else None)

    def spell(self, targets: Iterable[Target], *, ranges: bool = True) -> list[str]:
        """The words that name these targets, each once. Without `ranges`, each task has a word of its own."""
        words = []
        for target in targets:
            job_id = self.checked(target.handle.job_id)
            if target.indices is None:
                words.append(job_id)
            else:
                parts = map(format_range, runs(target.indices)) if ranges else target.indices
                words += [self.of_task(job_id, part) for part in parts]
        return list(dict.fromkeys(words))
