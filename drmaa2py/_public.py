"""The names that `drmaa2py` exports."""

from drmaa2py._api.allocation import Allocation
from drmaa2py._api.job import Job, control_jobs
from drmaa2py._api.job_array import JobArray
from drmaa2py._api.job_session import JobSession
from drmaa2py._api.manager import (
    create_job_session,
    create_reservation_session,
    destroy_session,
    get_job_session_names,
    get_reservation_session_names,
    list_sessions,
    open_job_session,
    open_monitoring_session,
    open_reservation_session,
    register_event_notification,
    register_ssh_prompt,
    supports,
)
from drmaa2py._api.monitoring_session import MonitoringSession
from drmaa2py._api.ranking import Placement, rank_contacts
from drmaa2py._api.reservation import Reservation
from drmaa2py._api.reservation_session import ReservationSession
from drmaa2py._api.step import Step
from drmaa2py._api.subscription import Subscription
from drmaa2py._model.constants import (
    CAUSE_FILE,
    CORE_FILE_SIZE,
    CPU_TIME,
    DATA_SIZE,
    FILE_SIZE,
    HOME_DIR,
    INFINITE_TIME,
    JOB_ID,
    NOW,
    OPEN_FILES,
    PARAMETRIC_INDEX,
    STACK_SIZE,
    VIRTUAL_MEMORY,
    WALLCLOCK_TIME,
    WORKING_DIR,
    ZERO_TIME,
)
from drmaa2py._model.container import Container
from drmaa2py._model.enums import (
    Capability,
    CpuArchitecture,
    Event,
    JobState,
    OperatingSystem,
    TerminationReason,
)
from drmaa2py._model.errors import (
    DeniedByDrmsException,
    Drmaa2Exception,
    DrmCommunicationException,
    ImplementationSpecificException,
    InternalException,
    InvalidArgumentException,
    InvalidSessionException,
    InvalidStateException,
    OutOfResourceException,
    TimeoutException,
    TryLaterException,
    UnsupportedAttributeException,
    UnsupportedOperationException,
)
from drmaa2py._model.info import (
    Gpu,
    JobInfo,
    MachineInfo,
    Notification,
    QueueInfo,
    ReservationInfo,
    SessionInfo,
    SlotInfo,
    Version,
)
from drmaa2py._model.reflection import (
    describe_attribute,
    job_info_impl_spec,
    job_template_impl_spec,
    machine_info_impl_spec,
    notification_impl_spec,
    queue_info_impl_spec,
    reservation_info_impl_spec,
    reservation_template_impl_spec,
)
from drmaa2py._model.retry import Retry
from drmaa2py._model.templates import JobTemplate, ReservationTemplate
from drmaa2py._site.settings import Settings
from drmaa2py._submit.call import Rendering

Queue = QueueInfo
"""Another name for `QueueInfo`."""
Machine = MachineInfo
"""Another name for `MachineInfo`."""

drmaa_name: str = "drmaa2py"
"""The name of this implementation."""
drmaa_version: Version = Version(major="2", minor="2")
"""The version of the standard that it follows."""

__all__ = [
    "CAUSE_FILE",
    "CORE_FILE_SIZE",
    "CPU_TIME",
    "DATA_SIZE",
    "FILE_SIZE",
    "HOME_DIR",
    "INFINITE_TIME",
    "JOB_ID",
    "NOW",
    "OPEN_FILES",
    "PARAMETRIC_INDEX",
    "STACK_SIZE",
    "VIRTUAL_MEMORY",
    "WALLCLOCK_TIME",
    "WORKING_DIR",
    "ZERO_TIME",
    "Allocation",
    "Capability",
    "Container",
    "CpuArchitecture",
    "DeniedByDrmsException",
    "DrmCommunicationException",
    "Drmaa2Exception",
    "Event",
    "Gpu",
    "ImplementationSpecificException",
    "InternalException",
    "InvalidArgumentException",
    "InvalidSessionException",
    "InvalidStateException",
    "Job",
    "JobArray",
    "JobInfo",
    "JobSession",
    "JobState",
    "JobTemplate",
    "Machine",
    "MachineInfo",
    "MonitoringSession",
    "Notification",
    "OperatingSystem",
    "OutOfResourceException",
    "Placement",
    "Queue",
    "QueueInfo",
    "Rendering",
    "Reservation",
    "ReservationInfo",
    "ReservationSession",
    "ReservationTemplate",
    "Retry",
    "SessionInfo",
    "Settings",
    "SlotInfo",
    "Step",
    "Subscription",
    "TerminationReason",
    "TimeoutException",
    "TryLaterException",
    "UnsupportedAttributeException",
    "UnsupportedOperationException",
    "Version",
    "control_jobs",
    "create_job_session",
    "create_reservation_session",
    "describe_attribute",
    "destroy_session",
    "drmaa_name",
    "drmaa_version",
    "get_job_session_names",
    "get_reservation_session_names",
    "job_info_impl_spec",
    "job_template_impl_spec",
    "list_sessions",
    "machine_info_impl_spec",
    "notification_impl_spec",
    "open_job_session",
    "open_monitoring_session",
    "open_reservation_session",
    "queue_info_impl_spec",
    "rank_contacts",
    "register_event_notification",
    "register_ssh_prompt",
    "reservation_info_impl_spec",
    "reservation_template_impl_spec",
    "supports",
]
