"""Dask's servers without their HTTP ports, which ask for no secret, and which no option of Dask's closes."""

# Dask's classes have few annotations.
# mypy: allow-untyped-calls

from collections.abc import Mapping
from typing import Any

from distributed import Nanny, Scheduler, Worker


def wants_http(options: Mapping[str, Any]) -> bool:
    """Whether a scheduler's or a worker's options ask for something that is served over HTTP."""
    return (
        bool(options.get("dashboard") or options.get("jupyter"))
        or options.get("dashboard_address") is not None
    )


class SchedulerWithoutHttp(Scheduler):
    def start_http_server(self, *args: object, **kwargs: object) -> None:
        pass


class WorkerWithoutHttp(Worker):
    def start_http_server(self, *args: object, **kwargs: object) -> None:
        pass


class NannyWithoutHttp(Nanny):
    """A nanny has no such port of its own, and JSON cannot name the class of its worker."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["worker_class"] = WorkerWithoutHttp
        super().__init__(*args, **kwargs)
