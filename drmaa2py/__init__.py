"""Run and control jobs on Slurm, Grid Engine, PBS, LSF and the local machine through the DRMAA2 API."""

TYPE_CHECKING = False

if TYPE_CHECKING:
    from drmaa2py._public import *  # noqa: F403
    from drmaa2py._public import Version

    drms_name: str
    """The name of the default contact's scheduler."""
    drms_version: Version | None
    """The version of the default contact's scheduler."""
else:
    # A name loads its module on first use, so that a program pays only for what it uses, and an engine which
    # imports all its plugins only for this file. Any name that is not listed here loads all of `_public`.
    _NAMES = {
        "_model.constants": """CAUSE_FILE CORE_FILE_SIZE CPU_TIME DATA_SIZE FILE_SIZE HOME_DIR INFINITE_TIME JOB_ID
            NOW OPEN_FILES PARAMETRIC_INDEX STACK_SIZE VIRTUAL_MEMORY WALLCLOCK_TIME WORKING_DIR ZERO_TIME""",
        "_model.container": "Container",
        "_model.enums": "Capability CpuArchitecture Event JobState OperatingSystem TerminationReason",
        "_model.errors": """DeniedByDrmsException Drmaa2Exception DrmCommunicationException InternalException
            ImplementationSpecificException InvalidArgumentException InvalidSessionException InvalidStateException
            OutOfResourceException TimeoutException TryLaterException UnsupportedAttributeException
            UnsupportedOperationException""",
        "_model.info": "Gpu JobInfo MachineInfo Notification QueueInfo ReservationInfo SessionInfo SlotInfo",
        "_model.retry": "Retry",
        "_model.templates": "JobTemplate ReservationTemplate",
        "_site.settings": "Settings",
        "_api.job": "Job control_jobs",
        "_api.job_array": "JobArray",
        "_api.job_session": "JobSession",
        "_api.manager": "create_job_session destroy_session list_sessions open_job_session open_monitoring_session",
        "_api.monitoring_session": "MonitoringSession",
    }
    _SUBMODULES = ("backend", "futures", "tools", "v1")  # `from drmaa2py import tools` asks here first

    def __getattr__(name: str) -> object:
        if name in ("drms_name", "drms_version"):  # they describe the default contact, which can change
            with __getattr__("open_monitoring_session")() as session:
                return getattr(session, name)
        if name == "__all__" or not (name.startswith("_") or name in _SUBMODULES):
            home = next((module for module, names in _NAMES.items() if name in names.split()), "_public")
            module = __import__(f"drmaa2py.{home}", fromlist=["__name__"])
            if home != "_public" or name in ("__all__", *module.__all__):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})


del TYPE_CHECKING
