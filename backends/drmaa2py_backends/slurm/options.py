"""sbatch's options, read as it reads them on its command line and in `#SBATCH` lines."""

from collections.abc import Iterator, Sequence

import drmaa2py.backend as b

_LETTERS = dict(
    pair.split("=")
    for pair in (
        *("a=array", "A=account", "b=begin", "B=extra-node-info", "c=cpus-per-task", "C=constraint"),
        *("d=dependency", "D=chdir", "e=error", "F=nodefile", "G=gpus", "h=help", "H=hold", "i=input"),
        *("J=job-name", "k=no-kill", "L=licenses", "m=distribution", "M=clusters", "n=ntasks", "N=nodes"),
        *("o=output", "O=overcommit", "p=partition", "q=qos", "Q=quiet", "s=oversubscribe", "S=core-spec"),
        *("t=time", "u=usage", "v=verbose", "V=version", "w=nodelist", "W=wait", "x=exclude"),
    )
)
_FLAGS = {
    *("contiguous", "exclusive", "external", "get-user-env", "help", "hold", "ignore-pbs", "nice", "no-kill"),
    *("no-requeue", "overcommit", "oversubscribe", "parsable", "propagate", "quiet", "reboot", "requeue"),
    *("spread-job", "test-only", "usage", "use-min-nodes", "verbose", "version", "wait"),
}
"""These never take the next word as their value."""
_OTHERS = {
    *("acctg-freq", "batch", "bb", "bbf", "cluster-constraint", "comment", "container", "cores-per-socket"),
    *("cpu-freq", "cpus-per-gpu", "deadline", "delay-boot", "export", "export-file", "gid", "gpu-bind"),
    *("gpu-freq", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "gres", "gres-flags", "hint"),
    *("kill-on-invalid-dep", "mail-type", "mail-user", "mcs-label", "mem", "mem-bind", "mem-per-cpu"),
    *("mem-per-gpu", "mincpus", "network", "ntasks-per-core", "ntasks-per-gpu", "ntasks-per-node"),
    *("ntasks-per-socket", "open-mode", "prefer", "priority", "profile", "reservation", "signal"),
    *("sockets-per-node", "switches", "thread-spec", "threads-per-core", "time-min", "tmp", "uid"),
    *("wait-all-nodes", "wckey", "wrap"),
    "extra",  # from 23.02, and no abbreviation there
}
_SYNONYMS = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir", "cluster": "clusters"}
_NAMES = {*_LETTERS.values(), *_FLAGS, *_OTHERS, *_SYNONYMS}


def read(words: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Each option's full name, without dashes, and any value. Raises ValueError."""
    rest = list(words)
    while rest:
        name, value = _name_and_value(word := rest.pop(0))
        if value and word[1] != "-" and name in _FLAGS and name != "no-kill":  # several letters in one word
            rest.insert(0, f"-{value}")
            value = None
        elif value is None and name not in _FLAGS:
            if rest and (name in _NAMES or not rest[0].startswith("-")):
                value = rest.pop(0)
            elif name in _NAMES:
                raise ValueError(f"{word} needs a value")
        yield name, value


def _name_and_value(word: str) -> tuple[str, str | None]:
    if word.startswith("--") and word[2:3] not in ("", "="):
        typed, equals, value = word[2:].partition("=")
        return _full_name(typed), value if equals else None
    if word[:1] == "-" and word[1:2] in _LETTERS:
        return _LETTERS[word[1]], word[2:] or None
    if word in ("hetjob", "packjob", ":"):
        raise ValueError("a job of several different parts is not supported")
    raise b.not_an_option(word)  # On the command line, sbatch would take it for the script.


def _full_name(typed: str) -> str:
    """A clear abbreviation will do. An unknown name may be a site's own."""
    fitting = {typed} & _NAMES or {name for name in _NAMES if name.startswith(typed)}
    names = sorted({_SYNONYMS.get(name, name) for name in fitting})
    if len(names) > 1:
        raise ValueError(f"--{typed} may be short for --{' or --'.join(names)}")
    return names[0] if names else typed
