"""A record of the solves that a computation makes, so that it can be run again without solving.

Derivatives come from that second run: see `derivatives.py`.
"""

import contextvars
import dataclasses
from collections.abc import Callable
from typing import Any

from jaxlasso.backend.flow import stack_map


@dataclasses.dataclass
class _Tape:
    entries: list
    replaying: bool


_tape: contextvars.ContextVar[_Tape | None] = contextvars.ContextVar("tape", default=None)


def _playing[T](tape: _Tape | None, function: Callable[[], T]) -> T:
    token = _tape.set(tape)
    try:
        return function()
    finally:
        _tape.reset(token)


def record[T](function: Callable[[], T]) -> tuple[T, list]:
    """The result of `function`, and the entries that it notes."""
    tape = _Tape([], replaying=False)
    return _playing(tape, function), tape.entries


def replay[T](function: Callable[[], T], entries: list) -> T:
    return _playing(_Tape(list(entries), replaying=True), function)


def unrecorded[T](function: Callable[[], T]) -> T:
    """Run `function`, whose solves will never be replayed."""
    return _playing(None, function)


def is_replaying() -> bool:
    return (tape := _tape.get()) is not None and tape.replaying


def note(entry: Callable[[], Any]) -> None:
    """Add an entry, if a tape is being recorded."""
    if tape := _tape.get():
        tape.entries.append(entry())


def recall() -> Any:
    """The next entry of the tape that is being replayed."""
    tape = _tape.get()
    assert tape is not None
    return tape.entries.pop(0)


def map_solves[T](function: Callable[[Any], T], items: Any) -> T:
    """`stack_map`, for a `function` that solves."""
    if _tape.get() is None:
        return stack_map(function, items)
    if is_replaying():
        return stack_map(lambda row: replay(lambda: function(row[0]), row[1]), (items, recall()))
    results, entries = stack_map(lambda item: record(lambda: function(item)), items)
    note(lambda: entries)
    return results
