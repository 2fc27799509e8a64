"""Reads the cluster's own view of its jobs, against which each client's view is checked."""

import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TypeVar

T = TypeVar("T")

HOSTS = {"hosta", "hostb"}
QUEUE = "normal"
MB = 1 << 20


def run(*command: str, stdin: str = "", merge_stderr: bool = False) -> str:
    """Returns the output of a command that has to succeed."""
    reply = subprocess.run(
        command,
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
        text=True,
    )
    said = reply.stdout + (reply.stderr or "")
    assert reply.returncode == 0, f"{command} exited with {reply.returncode}:\n{said}"
    return reply.stdout


def wait_for(look: Callable[[], T], holds: Callable[[T], object] = bool, limit_s: float = 60) -> T:
    """Returns the first result of `look` of which `holds` is true."""
    deadline = time.monotonic() + limit_s
    while not holds(seen := look()):
        assert time.monotonic() < deadline, f"still {seen!r} after {limit_s} s"
        time.sleep(0.2)
    return seen


@dataclass
class Job:
    """A job or an array's element, as `cjobs --json` gives it."""

    id: int
    index: int | None
    name: str
    queue: str
    state: str
    hosts: list[str]
    slots: int
    attempts: int
    exit_code: int | None
    exclusive: bool
    run_limit_s: float | None
    memory_limit_bytes: int | None

    @property
    def has_ended(self) -> bool:
        return self.state in ("DONE", "EXIT")


def all_jobs() -> list[Job]:
    rows = json.loads(run("cjobs", "-a", "--json"))
    jobs = [Job(**{field.name: row.get(field.name) for field in fields(Job)}) for row in rows]
    return sorted(jobs, key=lambda job: (job.id, job.index or 0))


class Cluster:
    """A view of only those jobs that were submitted after the view was made."""

    def __init__(self) -> None:
        self._earlier_ids = {job.id for job in all_jobs()}

    def jobs(self) -> list[Job]:
        return [job for job in all_jobs() if job.id not in self._earlier_ids]

    def running(self, count: int) -> list[Job]:
        """Waits until there are exactly `count` jobs, and all of them are running."""
        return wait_for(self.jobs, lambda jobs: [job.state for job in jobs] == ["RUN"] * count)

    def ended(self) -> list[Job]:
        """Waits until every job has ended."""
        return wait_for(self.jobs, lambda jobs: all(job.has_ended for job in jobs))

    def clear(self) -> None:
        """Kills every job that has not ended, and waits for the ends."""
        if ids := {str(job.id) for job in self.jobs() if not job.has_ended}:
            # ckill fails for a job that has ended meanwhile, so its exit code is ignored.
            subprocess.run(["ckill", *ids], check=False)
        self.ended()
