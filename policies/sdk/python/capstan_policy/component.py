"""Connects the classes in policy.py to the component's exports, as componentize-py's app module."""

import os
from collections.abc import Callable
from traceback import walk_tb
from typing import Any, TypeVar

from componentize_py_types import Err
from wit_world.imports.types import Needs, Param, Table, Term

import policy

from . import kinds
from .host import PolicyError
from .instance import Instance

T = TypeVar("T")
Kind = type[kinds.Policy[Any, Any]]

_SDK = os.path.dirname(__file__) + "/"
_PROJECT = os.path.dirname(policy.__file__) + "/"


def _describe(error: BaseException) -> str:
    """Returns an error's message, after the last line of the author's code that led to it."""
    place = ""
    for frame, line in walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        if file.startswith(_PROJECT) and not file.startswith(_SDK):
            place = f"{file.removeprefix(_PROJECT)}:{line}: "
    kind = "" if isinstance(error, PolicyError) else f"{type(error).__name__}: "
    return f"{place}{kind}{error}"


def _guarded(call: Callable[[], T]) -> T:
    """Turns any exception into the call's error. Otherwise it would be a trap with no message."""
    try:
        return call()
    except BaseException as error:
        raise Err(_describe(error)) from None


def _find_class(kind: Kind) -> Kind:
    """Finds policy.py's class of the given kind, ignoring the base classes of its other classes."""
    classes = {value for value in vars(policy).values() if isinstance(value, type)}
    found = [each for each in classes if issubclass(each, kind) and each.__module__ == "policy"]
    found = [each for each in found if classes.isdisjoint(each.__subclasses__())]
    if len(found) != 1:
        raise PolicyError(f"policy.py must define one {kind.__name__} class, and has {len(found)}")
    return found[0]


class _Export:
    """An exported interface. The policy is kept on the class, as each call may get a new object."""

    kind: Kind
    instance: Instance[Any, Any]

    def configure(self, params: list[Param]) -> Needs:
        pairs = [(param.key, param.value) for param in params]
        instance = _Export.instance = _guarded(lambda: Instance(_find_class(self.kind), pairs))
        return Needs(instance.columns, instance.facts)

    def decide(self, given: Table) -> Any:
        table = self.instance.table(given.rows, given.columns, given.facts)
        return _guarded(lambda: self.instance.decide(table))

    def explain(self, given: Table, row: int) -> list[Term]:
        table = self.instance.table(given.rows, given.columns, given.facts)
        terms = _guarded(lambda: self.instance.explain(table, row))
        return [Term(name, value) for name, value in terms.items()]


# componentize-py looks these classes up by name, but only for the world that it builds.


class Priority(_Export):
    kind = kinds.Priority
    score = _Export.decide


class FairShare(_Export):
    kind = kinds.FairShare
    factors = _Export.decide


class Preemption(_Export):
    kind = kinds.Preemption
    victims = _Export.decide


class HostOrder(_Export):
    kind = kinds.HostOrder
    rank = _Export.decide
