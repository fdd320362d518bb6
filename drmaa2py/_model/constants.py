"""The standard's constants, and our own placeholders."""

from typing import Final

ZERO_TIME: Final = 0
"""As a timeout: look once, and do not wait."""
INFINITE_TIME: Final = -1
"""As a timeout: no limit, like `None`."""
NOW: Final = -2
"""As a reservation's `start_time`: from the moment that it is granted."""

HOME_DIR: Final = "$DRMAA2_HOME_DIR$"
"""At the start of a path: the user's home folder on the execution host."""
WORKING_DIR: Final = "$DRMAA2_WORKING_DIR$"
"""At the start of a path: the job's working directory."""
PARAMETRIC_INDEX: Final = "$DRMAA2_INDEX$"
"""In a path, an argument or a variable's value: the job's index in its array, else 0."""
JOB_ID: Final = "$DRMAA2_JOB_ID$"
"""In a path, an argument or a variable's value: the job's id."""
CAUSE_FILE: Final = "$DRMAA2_CAUSE_FILE$"
"""In an argument or a variable's value: a file whose first line is the `annotation` if the command then fails."""

CORE_FILE_SIZE: Final = "CORE_FILE_SIZE"
"""A key of `resource_limits`: the largest core dump, in KiB."""
CPU_TIME: Final = "CPU_TIME"
"""A key of `resource_limits`: CPU time, in seconds."""
DATA_SIZE: Final = "DATA_SIZE"
"""A key of `resource_limits`: a process's data segment, in KiB."""
FILE_SIZE: Final = "FILE_SIZE"
"""A key of `resource_limits`: the largest file, in KiB."""
OPEN_FILES: Final = "OPEN_FILES"
"""A key of `resource_limits`: how many files a process may have open."""
STACK_SIZE: Final = "STACK_SIZE"
"""A key of `resource_limits`: a process's stack, in KiB."""
VIRTUAL_MEMORY: Final = "VIRTUAL_MEMORY"
"""A key of `resource_limits`: a process's address space, in KiB."""
WALLCLOCK_TIME: Final = "WALLCLOCK_TIME"
"""A key of `resource_limits`: how long the job may run, in seconds."""
