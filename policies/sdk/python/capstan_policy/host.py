"""Wraps the calls from a policy to Capstan, and stands in for Capstan in a native test."""

import sys

if sys.platform == "wasi":
    from wit_world.imports.host import log as _log
    from wit_world.imports.host import text as _text
else:

    def _log(line: str) -> None:
        print(line, file=sys.stderr)

    def _text(symbol: int) -> str:
        raise PolicyError(f"{symbol} is not a symbol: give a text column strings")


class PolicyError(Exception):
    """A message for the administrator. Any other exception is reported too, with its type."""


def log(line: object) -> None:
    """Writes a line to the controller's log, or to standard error in a native test."""
    _log(str(line))


class _Texts(dict[float, str]):
    def __missing__(self, symbol: float) -> str:
        text = self[symbol] = _text(int(symbol))
        return text


texts = _Texts({0.0: ""})
"""The string that each symbol stands for. Capstan is asked only once for each symbol."""
