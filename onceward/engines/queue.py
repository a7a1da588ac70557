"""The local engine's queues: concurrency limits, throttles and fairness among tenants. No threads or locks."""

import heapq
import itertools
import time
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from onceward.base.units import seconds
from onceward.definitions.agent import Agent

T = TypeVar("T")

Limits = tuple[tuple[Hashable, int], ...]
"""Pairs of a pool of slots and its size."""


class RoundRobin(Generic[T]):
    """A queue that is first in, first out within a tenant, and takes turns between tenants."""

    def __init__(self) -> None:
        self._queues: dict[str, deque[T]] = {}

    def __bool__(self) -> bool:
        return bool(self._queues)

    def put(self, tenant: str, item: T) -> None:
        self._queues.setdefault(tenant, deque()).append(item)

    def take(self) -> T:
        queue = self._queues.pop(tenant := next(iter(self._queues)))
        item = queue.popleft()
        if queue:
            self._queues[tenant] = queue
        return item


class Admission(Generic[T]):
    """An item takes a slot in all of its pools or in none, so one that is held up never blocks another's."""

    def __init__(self) -> None:
        self._taken: Counter[Hashable] = Counter()
        self._waiting: dict[Limits, list[tuple[float, int, T]]] = {}
        self._tickets = itertools.count()

    def put(self, limits: Limits, item: T, priority: int) -> None:
        """Queue an item as if it had come `priority` seconds earlier."""
        heapq.heappush(self._waiting.setdefault(limits, []), (time.monotonic() - priority, next(self._tickets), item))

    def release(self, limits: Limits) -> None:
        for pool, _ in limits:
            self._taken[pool] -= 1
            if not self._taken[pool]:
                del self._taken[pool]

    def admit(self) -> Iterator[T]:
        """Take slots for the items that now fit. Their queues take turns."""
        while fitting := next((limits for limits in self._waiting if not self._full(limits)), None):
            queue = self._waiting.pop(fitting)
            self._taken.update(pool for pool, _ in fitting)
            yield heapq.heappop(queue)[-1]
            if queue:
                self._waiting[fitting] = queue

    def is_contended(self, limits: Limits) -> bool:
        """Whether any item waits for a slot in one of these pools."""
        return any(full in limits for waiting in self._waiting for full in self._full(waiting))

    def _full(self, limits: Limits) -> list[tuple[Hashable, int]]:
        return [(pool, size) for pool, size in limits if self._taken[pool] >= size]


class Throttles:
    """The generic cell rate algorithm. Each run books its start on arrival, which keeps the starts in order."""

    def __init__(self) -> None:
        self._booked_until: dict[tuple[str, str], float] = {}

    def book(self, agent: Agent | None, tenant: str, now: float) -> float:
        """When one more run may start."""
        if agent is None or (throttle := agent.throttle) is None:
            return now
        key, spacing = (agent.name, tenant if throttle.per_tenant else ""), seconds(throttle.period) / throttle.limit
        booked = max(self._booked_until.pop(key, now), now)
        # Oldest first, so that the tenants who have come and gone are forgotten.
        while self._booked_until and self._booked_until[oldest := next(iter(self._booked_until))] <= now:
            del self._booked_until[oldest]
        self._booked_until[key] = booked + spacing
        return max(now, booked - (throttle.limit - 1) * spacing)
