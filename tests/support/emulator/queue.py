"""The runs that have a step to take, in order of arrival and within their concurrency limits."""

import heapq
import itertools
import time
from collections import deque
from dataclasses import dataclass, field

from tests.support.emulator.runs import Run

# A limit's pool, its position among the function's limits, and a value of its key.
_Name = tuple[str, int, str]
_Ticket = tuple[float, int]


@dataclass(slots=True)
class _Slots:
    free: int
    held: int = 0
    # A heap by ticket, so that a run passed from one limit to the other keeps its seniority.
    line: list[tuple[_Ticket, Run]] = field(default_factory=list)


class Queue:
    """A run takes all of its slots or none, so one that is held up never blocks a run with another key."""

    def __init__(self) -> None:
        self.ready: deque[Run] = deque()
        self._tickets = itertools.count()
        self._slots: dict[_Name, _Slots] = {}

    def add(self, run: Run) -> None:
        self._admit((time.monotonic() - run.priority, next(self._tickets)), run)

    def release(self, run: Run) -> None:
        """Give the slots of a run taken from `ready` to those that have waited longest."""
        freed = {name: self._slots[name] for name in _names(run)}
        for slots in freed.values():
            slots.free += 1
            slots.held -= 1
        while lines := [slots.line for slots in freed.values() if slots.free and slots.line]:
            self._admit(*heapq.heappop(min(lines, key=lambda line: line[0][0])))
        for name, slots in freed.items():
            if not slots.held:
                del self._slots[name]

    def _admit(self, ticket: _Ticket, run: Run) -> None:
        names = _names(run)
        for name in names:
            slots = self._slots.get(name)
            if slots is not None and not slots.free:
                heapq.heappush(slots.line, (ticket, run))
                return
        for name, limit in zip(names, run.config.limits, strict=True):
            slots = self._slots.setdefault(name, _Slots(limit.steps))
            slots.free -= 1
            slots.held += 1
        self.ready.append(run)


def _names(run: Run) -> list[_Name]:
    return [(run.config.limits[position].pool, position, key) for position, key in enumerate(run.keys)]
