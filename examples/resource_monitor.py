"""Serve the jobs and machines of several schedulers over HTTP, with an OpenAPI page at /docs.

    python examples/resource_monitor.py local slurm

Whoever has the token can run commands as you. It is MONITOR_TOKEN, or else a new one that is printed.
"""

import argparse
import json
import os
import re
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Annotated, Any

import uvicorn
from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

import drmaa2py as drmaa2

STATUSES = {
    drmaa2.DeniedByDrmsException: 403,
    drmaa2.InvalidStateException: 409,
    drmaa2.InvalidArgumentException: 422,
    drmaa2.UnsupportedAttributeException: 422,
    drmaa2.TryLaterException: 429,
    drmaa2.UnsupportedOperationException: 501,
    drmaa2.DrmCommunicationException: 503,
    drmaa2.OutOfResourceException: 507,
}
LARGEST_BODY = 1 << 20
SAMPLE = {"remote_command": "sleep", "args": [60], "min_slots": 1, "time_limit": "5m"}


class AsciiResponse(JSONResponse):
    """A job's name or path may hold bytes that are not UTF-8, which must not break a whole listing."""

    def render(self, content):
        return json.dumps(content).encode()


class Cluster:
    """One contact. Its label starts the ids of its jobs and nodes, since two schedulers may both have a job 7."""

    def __init__(self, contact):
        self.contact, self.label = contact, re.sub(r"\W+", "-", contact)
        self.threads = ThreadPoolExecutor(4)  # of its own, so that it holds up no other when it hangs
        self._session = None

    @property
    def session(self):
        """Opened on first use, since the scheduler may be down now. Its name brings the jobs back after a restart."""
        if self._session is None:
            self._session = drmaa2.create_job_session(f"monitor-{self.label}", self.contact, exist_ok=True)
        return self._session

    def jobs(self):
        return [self.show(job.job_id, job.get_info()) for job in self.session.get_jobs()]

    def nodes(self, names=None):
        with drmaa2.open_monitoring_session(self.contact) as monitor:
            return [self.show(machine.name, machine) for machine in monitor.get_all_machines(names)]

    def show(self, name, info):
        return {"id": f"{self.label}:{name}", "contact": self.contact, **info.to_dict()}


class Api:
    """What the requests do. FastAPI reads each method's parameters and docstring."""

    def __init__(self, clusters, patience):
        self.clusters, self.patience = clusters, patience
        self.by_contact = {cluster.contact: cluster for cluster in clusters}

    def ask_all(self, what, question):
        answers = {cluster.contact: cluster.threads.submit(question, cluster) for cluster in self.clusters}
        wait(answers.values(), self.patience)
        found, problems = [], {}
        for contact, answer in answers.items():
            if answer.cancel() or not answer.done():
                problems[contact] = f"no answer within {self.patience:g} s"
            elif answer.exception():
                problems[contact] = str(answer.exception())
            else:
                found += answer.result()
        return {what: found, "problems": problems}

    def split(self, id):
        label, _, name = id.partition(":")
        for cluster in self.clusters:
            if cluster.label == label:
                return cluster, name
        raise HTTPException(
            404, f"an id starts with {' or '.join(f'{each.label}:' for each in self.clusters)}"
        )

    def find(self, id):
        cluster, job_id = self.split(id)
        session = cluster.session
        try:
            return cluster, session.get_job(job_id)
        except drmaa2.InvalidArgumentException as error:
            raise HTTPException(404, str(error)) from None

    def choose(self, template):
        ranking = drmaa2.rank_contacts(template, list(self.by_contact), timeout=self.patience)
        if ranking[0].problem:
            may_pass = any(each.problem.startswith(("unreachable: ", "try later: ")) for each in ranking)
            raise HTTPException(503 if may_pass else 422, {each.contact: each.problem for each in ranking})
        return ranking[0].contact

    def list_jobs(self):
        """The jobs that were submitted here. `problems` says why a contact's are missing."""
        return self.ask_all("jobs", Cluster.jobs)

    def submit_job(
        self, fields: Annotated[dict[str, Any], Body(examples=[SAMPLE])], contact: str | None = None
    ):
        """The body has the fields of a `JobTemplate`. Without a contact, the job goes where it starts soonest."""
        template = drmaa2.JobTemplate.from_dict(fields)
        if (cluster := self.by_contact.get(contact or self.choose(template))) is None:
            raise HTTPException(422, f"contact: choose from {', '.join(self.by_contact)}")
        job = cluster.session.run_job(template)
        return cluster.show(job.job_id, job.last_info)

    def get_job(self, id: str):
        """Memory is in KiB, and durations are in seconds."""
        cluster, job = self.find(id)
        return cluster.show(job.job_id, job.get_info())

    def cancel_job(self, id: str):
        """The job stays listed, as FAILED with the reason CANCELLED."""
        _, job = self.find(id)
        job.terminate()

    def get_allocation(self, id: str):
        """While the job waits, its contact and queue, and the expected start. Once granted, its machines too."""
        cluster, job = self.find(id)
        info = job.get_info()
        return {
            "granted": info.dispatch_time is not None,
            "contact": cluster.contact,
            "queue": info.queue_name,
            "nodes": {
                f"{cluster.label}:{each.machine_name}": each.slots for each in info.allocated_machines or []
            },
            "expected_start_time": info.expected_start_time,
            "start_time": info.dispatch_time,
        }

    def list_nodes(self):
        """Every contact's machines. `problems` says why a contact's are missing."""
        return self.ask_all("nodes", Cluster.nodes)

    def get_node(self, id: str):
        """Its hardware, load and state."""
        cluster, name = self.split(id)
        for node in cluster.nodes([name]):
            return node
        raise HTTPException(404, f"{cluster.contact} has no node {name!r}")


def error_response(_, error):
    status = next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 500)
    return AsciiResponse({"detail": str(error)}, status)


def malformed_response(_, error):
    """Without the input, which FastAPI would repeat, though it may be something that JSON cannot hold."""
    detail = "; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())
    return AsciiResponse({"detail": detail}, 422)


def refusal(request, token):
    """By the headers alone: FastAPI parses a whole body before it runs a dependency."""
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    is_trusted = scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), token.encode())
    if not is_trusted and request.url.path not in ("/docs", "/openapi.json"):
        return AsciiResponse({"detail": "wrong token"}, 401, {"WWW-Authenticate": "Bearer"})
    if "Transfer-Encoding" in request.headers:
        return AsciiResponse({"detail": "a body needs a Content-Length"}, 411)
    if int(request.headers.get("Content-Length", 0)) > LARGEST_BODY:
        return AsciiResponse({"detail": f"a body may have {LARGEST_BODY} bytes at most"}, 413)
    return None


def create_app(clusters, token, patience):
    # HTTPBearer gives /docs its Authorize button.
    app = FastAPI(
        title="Resource monitor", dependencies=[Depends(HTTPBearer())], default_response_class=AsciiResponse
    )

    @app.middleware("http")
    async def admit(request, go_on):
        return refusal(request, token) or await go_on(request)

    app.add_exception_handler(drmaa2.Drmaa2Exception, error_response)
    app.add_exception_handler(RequestValidationError, malformed_response)
    app.add_exception_handler(HTTPException, lambda _, e: AsciiResponse({"detail": e.detail}, e.status_code))
    api = Api(clusters, patience)
    app.get("/jobs")(api.list_jobs)
    app.post("/jobs", status_code=201)(api.submit_job)
    app.get("/jobs/{id}")(api.get_job)
    app.delete("/jobs/{id}", status_code=204)(api.cancel_job)
    app.get("/jobs/{id}/allocation")(api.get_allocation)
    app.get("/nodes")(api.list_nodes)
    app.get("/nodes/{id}")(api.get_node)
    return app


def wrong_contacts(clusters, patience):
    """The errors of those that can never work. One that is down or silent may yet."""
    tries = [cluster.threads.submit(lambda each: each.session, cluster) for cluster in clusters]
    errors = [each.exception() for each in wait(tries, patience).done]
    return [error for error in errors if isinstance(error, drmaa2.InvalidArgumentException)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("contacts", nargs="+", metavar="contact")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument(
        "--patience", type=float, default=10, help="seconds until a silent contact is left out"
    )
    options = parser.parse_args()

    clusters = [Cluster(contact) for contact in options.contacts]
    if len({cluster.label for cluster in clusters}) < len(clusters):
        parser.error("contacts must differ in more than punctuation")
    # Taken out of the environment, which jobs inherit.
    if not (token := os.environ.pop("MONITOR_TOKEN", "")):
        token = secrets.token_urlsafe()
        print(f"The token is {token}", file=sys.stderr)
    for mistake in wrong_contacts(clusters, options.patience):
        parser.error(str(mistake))
    uvicorn.run(create_app(clusters, token, options.patience), host="127.0.0.1", port=options.port)


if __name__ == "__main__":
    main()
