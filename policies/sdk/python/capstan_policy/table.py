"""Presents the input of a call as a table of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, repeat
from math import isnan
from typing import Any, Generic, TypeVar

from .host import PolicyError, texts

R = TypeVar("R", bound="Row", covariant=True)

Keys = Sequence[float]
"""Sort keys. They are compared in turn, and the smaller key sorts first."""


def check_numbers(what: str, values: Iterable[float]) -> None:
    """Refuses NaN, and any value that is not a number, which would make the bindings trap."""
    try:
        if any(map(isnan, values)):
            raise PolicyError(f"a {what} is NaN")
    except TypeError as error:
        raise PolicyError(f"a {what} {error}") from None


class Gathered(dict[str, Sequence[float]]):
    """Columns or facts by name. Reading a missing name raises an error that says how to ask."""

    def __init__(
        self, values: Iterable[tuple[str, Sequence[float]]], method: str, prefix: str = ""
    ) -> None:
        super().__init__(values)
        self._method, self._prefix = method, prefix

    def __missing__(self, name: str) -> Sequence[float]:
        name = self._prefix + name
        remedy = f'add setup.{self._method}("{name}") to __init__'
        raise PolicyError(f"`{name}` was not asked for: {remedy}")


class Table(Generic[R]):
    """The input of one call: a sequence of rows, and the facts."""

    def __init__(self, view: type[R], rows: int, columns: Gathered, facts: Gathered) -> None:
        self._view, self._numbers = view, range(rows)
        self._columns, self._facts = columns, facts

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[R]:
        return map(self._view, repeat(self), self._numbers)

    def __getitem__(self, number: int) -> R:
        return self._view(self, self._numbers[number])

    def column(self, name: str) -> Sequence[float]:
        """Returns a whole column, which is faster than reading it row by row."""
        return self._columns[name]

    def fact(self, name: str) -> float:
        """Returns a fact that is a number."""
        return self._facts[name][0]

    def fact_text(self, name: str) -> str:
        """Returns a fact that is text."""
        return texts[self._facts[name][0]]

    def fact_list(self, name: str) -> Sequence[float]:
        """Returns all the values of a fact that is a list."""
        return self._facts[name]

    def sorted_by(self, keys: Callable[[R], Keys | None]) -> list[int]:
        """Sorts the row numbers by their keys, leaving out rows for which `keys` returns `None`."""
        answers = enumerate(map(keys, self))
        keyed = {number: tuple(key) for number, key in answers if key is not None}
        check_numbers("sort key", chain.from_iterable(keyed.values()))
        return sorted(keyed, key=keyed.__getitem__)

    @cached_property
    def _job_facts(self) -> Table[Row]:
        """Presents the facts `job.COLUMN` as a table of one row, since each has one value."""
        facts = self._facts
        names = (name for name in facts if name.startswith("job."))
        job = ((name.removeprefix("job."), facts[name]) for name in names)
        return Table(Row, 1, Gathered(job, "facts", "job."), facts)


class Row:
    """One job, host or node of a share tree. `row["name"]` reads any column as a number."""

    __slots__ = ("number", "table")

    def __init__(self, table: Table[Any], number: int) -> None:
        self.table = table
        self.number = number

    def __getitem__(self, column: str) -> float:
        return self.table._columns[column][self.number]

    def text(self, column: str) -> str:
        """Returns the string in any text column."""
        return texts[self.table._columns[column][self.number]]

    def fact(self, name: str) -> float:
        """Returns a fact that is a number. `row.table` has methods for the other facts."""
        return self.table._facts[name][0]

    @property
    def now(self) -> float:
        """The fact `now`."""
        return self.table._facts["now"][0]
