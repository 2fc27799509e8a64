"""Defines the four kinds of policy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Generic, NamedTuple, TypeVar

from .host import PolicyError
from .rows import Host, Node, RunningJob, WaitingJob
from .setup import Setup
from .table import Keys, Row, Table, check_numbers

R = TypeVar("R", bound=Row)
A = TypeVar("A")

Terms = Mapping[str, float]
"""The named parts of an explanation, which users see unchanged."""

MAX_KEYS = 4


class Ranking(NamedTuple):
    """The answer about a batch of hosts: up to four lists with a key per host, and the vetoes."""

    keys: list[list[float]]
    vetoed: list[int]


def _one_for_each(what: str, values: Sequence[float], table: Table[Row]) -> list[float]:
    if len(values) != len(table):
        raise PolicyError(f"there are {len(values)} {what}s for {len(table)} rows")
    check_numbers(what, values)
    return list(values)


def _row_numbers(numbers: Sequence[int], table: Table[Row]) -> list[int]:
    for number in numbers:
        if not isinstance(number, int) or not 0 <= number < len(table):
            raise PolicyError(f"{number!r} is not the number of one of the {len(table)} rows")
    if len(set(numbers)) < len(numbers):
        raise PolicyError("a row is named twice")
    return list(numbers)


class Policy(ABC, Generic[R, A]):
    """The base of every kind. Rows of the type `R` go in, and an answer of type `A` comes out."""

    _view: type[R]

    def __init__(self, setup: Setup) -> None:
        """Reads the params and asks for columns and facts."""

    @abstractmethod
    def explain(self, row: R, /) -> Terms:
        """Returns the terms that make up the answer about one row."""

    @abstractmethod
    def _decide(self, table: Table[R]) -> A:
        """Returns the answer, or raises if the contract does not allow it."""


class Priority(Policy[WaitingJob, list[float]]):
    """Orders the waiting jobs of a queue. Define `score`, or else `scores`."""

    _view = WaitingJob

    def score(self, job: WaitingJob, /) -> float:
        """Scores a job. The job with the highest score starts first, and ties go by id."""
        raise PolicyError(f"{type(self).__name__} defines neither `score` nor `scores`")

    def scores(self, jobs: Table[WaitingJob], /) -> Sequence[float]:
        """Handles a whole batch. Override this to read the facts only once, or whole columns."""
        return list(map(self.score, jobs))

    def explain(self, job: WaitingJob, /) -> Terms:
        """Returns the terms that make up a job's score, which `cjobs -l` shows."""
        return {"score": self.scores(job.table)[job.number]}

    def _decide(self, table: Table[WaitingJob]) -> list[float]:
        return _one_for_each("score", self.scores(table), table)


class FairShare(Policy[Node, list[float]]):
    """Turns shares and usage into a factor for each user."""

    _view = Node

    @abstractmethod
    def factors(self, tree: Table[Node], /) -> Sequence[float]:
        """Returns a factor for each node. The user with the largest factor has the next turn."""

    def explain(self, node: Node, /) -> Terms:
        """Returns the terms that make up a node's factor."""
        return {"factor": self.factors(node.table)[node.number]}

    def _decide(self, table: Table[Node]) -> list[float]:
        return _one_for_each("factor", self.factors(table), table)


class Preemption(Policy[RunningJob, list[int]]):
    """Chooses which running jobs are preempted for a waiting job."""

    _view = RunningJob

    @abstractmethod
    def victims(self, running: Table[RunningJob], /) -> Sequence[int]:
        """Returns row numbers, first victim first (see `Table.sorted_by`). Others are spared."""

    def explain(self, job: RunningJob, /) -> Terms:
        """Returns the terms that explain a job's place among the victims."""
        victims = self.victims(job.table)
        return {"place": victims.index(job.number) + 1} if job.number in victims else {"spared": 1}

    def _decide(self, table: Table[RunningJob]) -> list[int]:
        return _row_numbers(self.victims(table), table)


class HostOrder(Policy[Host, Ranking]):
    """Orders the hosts that a job could take. Define `keys`, or else `rank`."""

    _view = Host

    def keys(self, host: Host, /) -> Keys | None:
        """Returns up to four keys, or `None` to veto the host. The smallest keys go first."""
        raise PolicyError(f"{type(self).__name__} defines neither `keys` nor `rank`")

    def rank(self, hosts: Table[Host], /) -> Ranking:
        """Handles a whole batch. Override this to read the facts only once, or whole columns."""
        answers = list(map(self.keys, hosts))
        columns = zip_longest(*(() if keys is None else keys for keys in answers), fillvalue=0.0)
        vetoed = [number for number, keys in enumerate(answers) if keys is None]
        return Ranking(list(map(list, columns)), vetoed)

    def explain(self, host: Host, /) -> Terms:
        """Returns the terms that make up a host's keys."""
        keys, vetoed = self.rank(host.table)
        if host.number in vetoed:
            return {"vetoed": 1}
        return {f"key {n}": column[host.number] for n, column in enumerate(keys, 1)}

    def _decide(self, table: Table[Host]) -> Ranking:
        keys, vetoed = self.rank(table)
        if len(keys) > MAX_KEYS:
            raise PolicyError(f"there are {len(keys)} sort keys, and the most is {MAX_KEYS}")
        keys = [_one_for_each("sort key", column, table) for column in keys]
        return Ranking(keys, _row_numbers(vetoed, table))
