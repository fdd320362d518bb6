"""The mutable template of DRMAA v1."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from drmaa2py.v1 import _active, _values, const, errors
from drmaa2py.v1._dialects import dialect_of
from drmaa2py.v1._error_mapping import v1_error

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")


class _Attribute(Generic[T]):
    """As in the C library, reading one that was never set raises, and a list that is read is a copy."""

    def __init__(self, standard_name: bytes, convert: Callable[[object], T]) -> None:
        self.standard_name, self._convert = standard_name.decode(), convert

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, template: None, _: type) -> "Self": ...
    @overload
    def __get__(self, template: "JobTemplate", _: type) -> T: ...
    def __get__(self, template: "JobTemplate | None", _: type) -> Any:
        if template is None:
            return self
        if self._name not in (values := values_of(template)):
            raise v1_error(errors.InvalidAttributeValueException, f"{self._name} is not set")
        return copy.copy(values[self._name])

    def __set__(self, template: "JobTemplate", value: object) -> None:
        try:
            values_of(template)[self._name] = self._convert(value)
        except ValueError as error:
            kind = errors.InvalidArgumentException if value is None else errors.InvalidAttributeValueException
            raise v1_error(kind, f"{self._name}: {error}") from None


def _seconds(value: object) -> int:
    dialect = dialect_of(_active.current().session.backend_name)
    return _values.seconds(value, pairs_are_hours=dialect.pairs_are_hours)


class JobTemplate:
    """What to run. Most values are checked only when the job is submitted."""

    HOME_DIRECTORY = const.PLACEHOLDER_HD.decode()
    WORKING_DIRECTORY = const.PLACEHOLDER_WD.decode()
    PARAMETRIC_INDEX = const.PLACEHOLDER_INCR.decode()

    remoteCommand = _Attribute(const.REMOTE_COMMAND, _values.text)
    args = _Attribute(const.V_ARGV, _values.words)
    jobEnvironment = _Attribute(const.V_ENV, _values.variables)
    workingDirectory = _Attribute(const.WD, _values.text)
    jobName = _Attribute(const.JOB_NAME, _values.text)
    jobCategory = _Attribute(const.JOB_CATEGORY, _values.text)
    nativeSpecification = _Attribute(const.NATIVE_SPECIFICATION, _values.text)
    jobSubmissionState = _Attribute(const.JS_STATE, _values.submission_state)
    inputPath = _Attribute(const.INPUT_PATH, _values.text)
    outputPath = _Attribute(const.OUTPUT_PATH, _values.text)
    errorPath = _Attribute(const.ERROR_PATH, _values.text)
    joinFiles = _Attribute(const.JOIN_FILES, bool)
    transferFiles = _Attribute(const.TRANSFER_FILES, _values.stream_letters)
    email = _Attribute(const.V_EMAIL, _values.words)
    blockEmail = _Attribute(const.BLOCK_EMAIL, bool)
    startTime = _Attribute(const.START_TIME, _values.text)
    deadlineTime = _Attribute(const.DEADLINE_TIME, _values.text)
    hardWallclockTimeLimit = _Attribute(const.WCT_HLIMIT, _seconds)
    softWallclockTimeLimit = _Attribute(const.WCT_SLIMIT, _seconds)
    hardRunDurationLimit = _Attribute(const.DURATION_HLIMIT, _seconds)
    softRunDurationLimit = _Attribute(const.DURATION_SLIMIT, _seconds)

    def __init__(self, **kwargs: object) -> None:
        _active.current()
        self._assigned: dict[str, Any] | None = {}
        for name, value in kwargs.items():
            setattr(self, name, value)

    @property
    def attributeNames(self) -> list[str]:
        """The standard's names of the scalar attributes that a job can be given."""
        names = [each.standard_name for each in vars(JobTemplate).values() if isinstance(each, _Attribute)]
        return [name for name in names if not name.startswith(("drmaa_v_", "drmaa_transfer"))]

    def delete(self) -> None:
        """End the template's use. Its jobs are not affected."""
        self._assigned = None

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()


def values_of(template: JobTemplate) -> dict[str, Any]:
    """The attributes that are set, by name."""
    _active.current()
    if not isinstance(template, JobTemplate):
        raise v1_error(errors.InvalidArgumentException, f"expected a JobTemplate, got {template!r}")
    if template._assigned is None:
        raise v1_error(errors.InvalidArgumentException, "the template has been deleted")
    return template._assigned
