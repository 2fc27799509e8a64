"""Presents each kind of row's columns as typed attributes. The contract says what they mean."""

from enum import IntEnum
from typing import cast

from .host import texts
from .table import Row

# Each property reads the column directly, since a second call would double the cost of a read.


def _number(name: str) -> float:
    return cast(float, property(lambda row: row.table._columns[name][row.number]))


def _flag(name: str) -> bool:
    return cast(bool, property(lambda row: row.table._columns[name][row.number] != 0))


def _text(name: str) -> str:
    return cast(str, property(lambda row: texts[row.table._columns[name][row.number]]))


class Job(Row):
    """The columns that waiting and running jobs both have."""

    __slots__ = ()

    id = _number("id")
    index = _number("index")
    submit_time = _number("submit-time")
    eligible_since = _number("eligible-since")
    restarts = _number("restarts")
    slots = _number("slots")
    hosts = _number("hosts")
    memory = _number("memory")
    gpus = _number("gpus")
    run_limit = _number("run-limit")
    user = _text("user")
    queue = _text("queue")
    project = _text("project")
    account = _text("account")
    qos = _text("qos")
    job_factor = _number("job-factor")
    qos_priority = _number("qos-priority")
    association_priority = _number("association-priority")
    nice = _number("nice")
    site_factor = _number("site-factor")

    def resource(self, name: str) -> float:
        """The column `resource.NAME`."""
        return self[f"resource.{name}"]

    def label(self, key: str) -> float:
        """The column `label.KEY`: NaN if the label is absent or not a number."""
        return self[f"label.{key}"]

    def label_text(self, key: str) -> str:
        """The column `label-text.KEY`: empty if the label is absent."""
        return self.text(f"label-text.{key}")


class WaitingJob(Job):
    """A row of `priority`."""

    __slots__ = ()

    fairshare = _number("fairshare")

    def user_run_time(self, n: int) -> float:
        """The column `user-run-time.N`: NaN if the user has finished fewer jobs."""
        return self[f"user-run-time.{n}"]


class Action(IntEnum):
    """What would be done to a victim."""

    SUSPEND = 0
    REQUEUE = 1
    CANCEL = 2


class RunningJob(Job):
    """A row of `preemption`."""

    __slots__ = ()

    run_time = _number("run-time")
    tier = _number("tier")
    first_host = _text("first-host")
    usable_slots = _number("usable-slots")

    @property
    def action(self) -> Action:
        """The column `action`."""
        return Action(int(self["action"]))

    @property
    def waiting(self) -> Job:
        """The job that would preempt this job: `waiting.slots` is the fact `job.slots`."""
        return Job(self.table._job_facts, 0)


class Node(Row):
    """A row of `fair-share`."""

    __slots__ = ()

    is_user = _flag("is-user")
    name = _text("name")
    shares = _number("shares")
    inherits = _flag("inherits")
    usage = _number("usage")
    running_slots = _number("running-slots")

    @property
    def parent(self) -> int | None:
        """The row number of the node's parent, which is an earlier row; `None` for the root."""
        parent = int(self["parent"])
        return parent if parent >= 0 else None


class Host(Row):
    """A row of `host-order`."""

    __slots__ = ()

    name = _text("name")
    preference = _number("preference")
    slots = _number("slots")
    memory = _number("memory")
    gpus = _number("gpus")
    free_slots = _number("free-slots")
    free_memory = _number("free-memory")
    free_gpus = _number("free-gpus")
    cpus = _number("cpus")

    @property
    def job(self) -> Job:
        """The job that is being placed: `job.gpus` is the fact `job.gpus`."""
        return Job(self.table._job_facts, 0)

    def resource(self, name: str) -> float:
        """The column `resource.NAME`."""
        return self[f"resource.{name}"]

    def free_resource(self, name: str) -> float:
        """The column `free-resource.NAME`."""
        return self[f"free-resource.{name}"]

    def load(self, index: str) -> float:
        """The column `load.INDEX`."""
        return self[f"load.{index}"]

    def tag(self, name: str) -> bool:
        """The column `tag.NAME`."""
        return self[f"tag.{name}"] != 0

    def order(self, n: int) -> float:
        """The column `order.N`."""
        return self[f"order.{n}"]
