"""Starts the widest job first, using the contract and no SDK. To build it in this directory:

componentize-py -d ../../../wit/1.0.0 -w priority-policy componentize widest -o widest.wasm
"""

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports.types import Needs, Param, Table, Term


class Priority(exports.Priority):
    def configure(self, params: list[Param]) -> Needs:
        if params:
            raise Err("this policy takes no params")
        return Needs(columns=["slots"], facts=[])

    def score(self, jobs: Table) -> list[float]:
        (slots,) = jobs.columns
        return slots

    def explain(self, jobs: Table, row: int) -> list[Term]:
        return [Term("slots", self.score(jobs)[row])]
