"""Runs a policy natively, for its unit tests."""

from collections.abc import Mapping, Sequence
from typing import Generic

from .host import PolicyError, texts
from .instance import Instance
from .kinds import A, Policy, R, Ranking
from .table import Table

Value = float | str
Values = Mapping[str, Value | Sequence[Value]]
"""Params, or columns and facts, by name. A single value stands for a list of one item."""


def _items(given: Value | Sequence[Value]) -> Sequence[Value]:
    return [given] if isinstance(given, str | int | float) else given


def _cell(value: Value) -> float:
    """Returns a number unchanged, and gives a string a symbol, as Capstan would."""
    if not isinstance(value, str):
        return float(value)
    symbol = next((symbol for symbol, text in texts.items() if text == value), float(len(texts)))
    texts[symbol] = value
    return symbol


class Trial(Generic[R, A]):
    """A policy, configured as Capstan would: `Trial(Mine, {"weight": 2})`."""

    def __init__(self, kind: type[Policy[R, A]], params: Values | None = None) -> None:
        pairs = [(key, str(v)) for key, given in (params or {}).items() for v in _items(given)]
        self._instance = Instance(kind, pairs)

    def decide(self, values: Values) -> A:
        """Returns the scores, factors, victims or ranking. Raises if Capstan would refuse them."""
        return self._instance.decide(self._table(values))

    def explain(self, values: Values, row: int) -> dict[str, float]:
        """Returns the terms that explain one row."""
        return self._instance.explain(self._table(values), row)

    def _table(self, values: Values) -> Table[R]:
        def find(name: str) -> list[float]:
            if name not in values:
                raise PolicyError(f"the policy reads `{name}`, which the test does not give")
            return [_cell(value) for value in _items(values[name])]

        columns = [find(name) for name in self._instance.columns]
        rows = len(columns[0]) if columns else 0
        if any(len(column) != rows for column in columns):
            raise PolicyError("the test's columns differ in length")
        return self._instance.table(rows, columns, map(find, self._instance.facts))


def order(ranking: Ranking) -> list[int]:
    """Returns row numbers in the order in which Capstan would try the hosts."""
    rows = list(zip(*ranking.keys, strict=True))
    return sorted((n for n in range(len(rows)) if n not in ranking.vetoed), key=rows.__getitem__)
