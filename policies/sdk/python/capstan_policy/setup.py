"""Lets a policy read its params, and ask for the columns and facts that it needs."""

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

from .host import PolicyError

T = TypeVar("T")

_FLAGS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


def _number(key: str, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise PolicyError(f"param `{key}` is `{text}`: expected a number")
    return number


def _flag(key: str, text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise PolicyError(f"param `{key}` is `{text}`: expected yes or no")
    return _FLAGS[text.lower()]


def _names(method: str, names: tuple[str, ...]) -> tuple[str, ...]:
    if not all(isinstance(name, str) for name in names):
        raise PolicyError(f"setup.{method} takes each name as a string argument of its own")
    return names


class Setup:
    """The argument of a policy's `__init__`.

    A param with no default must be given. A param that `__init__` never asks for is refused, so
    that a misspelt param does not go unnoticed.
    """

    def __init__(self, params: Iterable[tuple[str, str]]) -> None:
        self._params: dict[str, list[str]] = {}
        for key, value in params:
            self._params.setdefault(key, []).append(value)
        self._asked: list[str] = []
        self._columns: list[str] = []
        self._facts: list[str] = []

    def columns(self, *names: str) -> None:
        """Asks for columns, by their names in the contract: `"run-limit"`, `"label.deadline"`."""
        self._columns += _names("columns", names)

    def facts(self, *names: str) -> None:
        """Asks for facts: `"now"`, `"cluster.slots"`, `"job.gpus"`."""
        self._facts += _names("facts", names)

    def number(self, key: str, default: float | None = None) -> float:
        """Reads a param that is a number."""
        return self._single(key, default, _number)

    def flag(self, key: str, default: bool | None = None) -> bool:
        """Reads a param that is yes or no."""
        return self._single(key, default, _flag)

    def text(self, key: str, default: str | None = None) -> str:
        """Reads a param as it was written."""
        return self._single(key, default, lambda _, text: text)

    def numbers(self, key: str) -> list[float]:
        """Reads every item of a param that is a list of numbers."""
        return [_number(key, text) for text in self.texts(key)]

    def texts(self, key: str) -> list[str]:
        """Reads every item of a param that is a list."""
        self._asked.append(key)
        return list(self._params.get(key, ()))

    def keys(self) -> list[str]:
        """Returns the keys of all params, for a policy whose keys the site chooses."""
        return list(self._params)

    def _single(self, key: str, default: T | None, parse: Callable[[str, str], T]) -> T:
        texts = self.texts(key)
        if len(texts) > 1:
            raise PolicyError(f"param `{key}` takes one value, not a list")
        if texts:
            return parse(key, texts[0])
        if default is None:
            raise PolicyError(f"param `{key}` is missing")
        return default

    def _finish(self) -> tuple[list[str], list[str]]:
        """Refuses unknown params, and returns the columns and facts asked for, each only once."""
        for key in self._params:
            if key not in self._asked:
                known = ", ".join(dict.fromkeys(self._asked)) or "none"
                raise PolicyError(f"unknown param `{key}`; this policy takes {known}")
        return list(dict.fromkeys(self._columns)), list(dict.fromkeys(self._facts))
