"""Write a Capstan scheduling policy in Python.

In policy.py, derive a class from `Priority`, `FairShare`, `Preemption` or `HostOrder`, or one class
for each of several kinds. `wit/1.0.0/policy.wit` lists the columns and facts of each kind.

    class WidestFirst(Priority):
        def __init__(self, setup: Setup) -> None:
            setup.columns("slots")

        def score(self, job: WaitingJob) -> float:
            return job.slots

A component holds only the modules that were imported while it was built, so import at the top of a
file. The same source runs natively, where `capstan_policy.testing` feeds it tables.
"""

from .host import PolicyError, log
from .kinds import FairShare, HostOrder, Preemption, Priority, Ranking, Terms
from .rows import Action, Host, Job, Node, RunningJob, WaitingJob
from .setup import Setup
from .table import Keys, Row, Table

__all__ = [
    "Action",
    "FairShare",
    "Host",
    "HostOrder",
    "Job",
    "Keys",
    "Node",
    "PolicyError",
    "Preemption",
    "Priority",
    "Ranking",
    "Row",
    "RunningJob",
    "Setup",
    "Table",
    "Terms",
    "WaitingJob",
    "log",
]
