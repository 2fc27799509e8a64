"""Holds a configured policy, for a component and a native test alike."""

from collections.abc import Iterable, Sequence
from typing import Generic

from .kinds import A, Policy, R
from .setup import Setup
from .table import Gathered, Table

Lists = Iterable[Sequence[float]]


class Instance(Generic[R, A]):
    """A policy, and the columns and facts that it asked for."""

    def __init__(self, kind: type[Policy[R, A]], params: Iterable[tuple[str, str]]) -> None:
        setup = Setup(params)
        self.policy = kind(setup)
        self.columns, self.facts = setup._finish()

    def table(self, rows: int, columns: Lists, facts: Lists) -> Table[R]:
        """Makes a table from lists that are in the order in which the policy asked for them."""
        named_columns = Gathered(zip(self.columns, columns, strict=True), "columns")
        named_facts = Gathered(zip(self.facts, facts, strict=True), "facts")
        return Table(self.policy._view, rows, named_columns, named_facts)

    def decide(self, table: Table[R]) -> A:
        """Returns the policy's answer, after checking it."""
        return self.policy._decide(table)

    def explain(self, table: Table[R], row: int) -> dict[str, float]:
        """Returns the terms that explain one row, as strings and floats."""
        return {str(name): float(value) for name, value in self.policy.explain(table[row]).items()}
