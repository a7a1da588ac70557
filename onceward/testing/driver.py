"""An engine without threads, on a clock that the test moves.

It takes the steps as Inngest would, one at a time and in the same order every time.
"""

import contextvars
import itertools
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Literal

from sqlalchemy import func, select

from onceward.app.runtime import Services
from onceward.app.snapshot import RunSnapshot
from onceward.engines.queue import Throttles
from onceward.engines.segments import Segment
from onceward.engines.steps import Next, Step
from onceward.ledger import schema
from onceward.ledger.rows import RunRow
from onceward.telemetry.context import LogContext
from onceward.telemetry.errors import attempt
from onceward.worker.dispatch import deliver_notices

_TICK = 1e-5

Side = Literal["before", "after"]
Kind = Literal["commit", "send", "event", "response"]

MAX_MOVES = 100_000
_TOLERANCE = 0.1  # The ledger's clock advances as it is read, so a timer set "now" for a day ends just after one.
_RETRIES = 4

_runs = schema.runs.c
_next_run = select(func.min(func.max(_runs.due_at, func.coalesce(_runs.lease_until, 0))))
_next_item = select(func.min(schema.outbox.c.due_at))


class Clock:
    def __init__(self) -> None:
        self._base = time.time()
        self._ticks = 0

    def now(self) -> float:
        return self._base + self._ticks * _TICK

    def tick(self) -> float:
        """Advance and read the clock. No two transactions share a time, so lists sort by events, not random ids."""
        self._ticks += 1
        return self.now()

    def move_to(self, moment: float) -> None:
        self._base += max(moment - self.now(), 0)


class Crash(BaseException):
    """The worker is dead. No handler of the library's catches it."""


@dataclass(frozen=True)
class Boundary:
    """A point at which a fault can be injected. It holds no id or time, so it is the same in every play."""

    run: str
    """The agent, and which of its runs."""
    step: str
    delivery: int
    """Its ordinal among the run's steps with that label."""
    side: Side
    kind: Kind
    number: int
    """Its ordinal among the step's boundaries of that kind; for a send, the call's number."""
    attempt: int = 1


@dataclass
class FaultPoint:
    """What lies between a `before` and its `after`. A commit is known only once it is made."""

    what: str
    tools: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class StepRequest:
    """The engine's request for one step."""

    step: Step
    label: str
    wakes: bool = False
    """It follows a wait, which a signal ends."""
    failures: int = 0


@dataclass(eq=False)
class Worker:
    request: StepRequest
    place: tuple[str, str, int] | None = None
    """The run, step and delivery. None unless it is a step of an agent."""
    counts: Counter[object] = field(default_factory=Counter)
    committing: bool = False
    dead: bool = False
    answered: bool = False
    """The engine has had an answer to this request, or has given up on one."""
    duplicate_answer: Next | None = None
    thread: int = field(default_factory=threading.get_ident)
    running: threading.Event = field(default_factory=threading.Event)
    """Cleared while a fault is played on a tool's thread, so that the step's own thread stands still too."""
    frozen_in: int | None = None
    """The number of the call in which the fault is played. The step goes on once that call has returned."""

    def __post_init__(self) -> None:
        self.running.set()

    @property
    def on_own_thread(self) -> bool:
        return threading.get_ident() == self.thread

    def count(self, what: object) -> int:
        self.counts[what] += 1
        return self.counts[what]

    def wait_if_frozen(self) -> None:
        if self.on_own_thread:
            self.running.wait()
            if self.dead:
                raise Crash


current: ContextVar[Worker | None] = ContextVar("worker", default=None)


class HangingError(AssertionError):
    """A run goes on for ever, or nothing would ever move it."""


class Driver:
    def __init__(self, clock: Clock, max_moves: int = MAX_MOVES) -> None:
        self.clock = clock
        self.moves = 0
        """Steps, commits and jumps of the clock."""
        self.max_moves = max_moves
        self.after_step: Callable[[Worker], None] = lambda worker: None
        self._owners = (f"segment-{number}" for number in itertools.count())

    def serve(self, services: Services) -> None:
        self.services = services
        services.dispatcher.engine = self
        self.wipe()

    def wipe(self) -> None:
        self._ready: deque[StepRequest] = deque()  # Any thread may add to these three.
        self._woken: deque[str] = deque()
        self._deliveries: deque[tuple[str, str]] = deque()
        self._timers: dict[StepRequest, float] = {}
        self._throttles = Throttles()

    def start(self, runs: Sequence[RunRow]) -> None:
        for run in runs:
            throttled = None if run.segment else self.services.runtime.agents.get(run.agent)
            now = self.clock.now()
            self.begin(Segment.after(run), self._throttles.book(throttled, run.tenant, now) - now)

    def wake(self, run: RunRow) -> None:
        self._woken.append(run.id)

    dismiss = wake

    def deliver(self, queues: Sequence[tuple[str, str]]) -> None:
        self._deliveries += queues

    def holds(self, run_id: str) -> bool:
        return False

    def begin(self, segment: Segment, delay: float = 0) -> None:
        self._queue(StepRequest(Step(segment, next(self._owners), count=0), "claim"), delay)

    def count_move(self) -> None:
        self.moves += 1
        if self.moves > self.max_moves:
            raise HangingError(f"The runs have not come to rest after {self.max_moves:,} steps and commits.")

    def advance(self, seconds: float) -> None:
        """Let time pass. Unlike `run_until` and `recover`, this also starts scheduled runs."""
        end = self.clock.now() + seconds
        while True:
            self.services.sweep()
            self._work()
            following = min(self._next_moment(), self._next_tick())
            if following > end + _TOLERANCE:
                return self.clock.move_to(end)
            self._jump(following)

    def run_until(self, done: Callable[[], bool]) -> None:
        self._work()
        while not done():
            if (following := self._next_moment()) == math.inf:
                raise HangingError("A run is not at rest, and no step, timer or sweep would ever move it.")
            self._jump(following)
            self.services.dispatcher.sweep()
            self._work()

    def recover(self, at_least: float = 0) -> None:
        """Wait out leases, back-offs and settling times, but no run's `sleep` and no person."""
        end = self.clock.now() + at_least
        self.run_until(lambda: self._next_moment() > end and not self._is_recovering())

    def give_up_on(self, worker: Worker) -> float:
        """Requeue a worker's request as if it had timed out, and return the delay in seconds."""
        pause = self.services.ledger.timeouts.lease + 1
        if not worker.answered:
            worker.answered = True
            self._queue(replace(worker.request), pause)
        return pause

    def execute(self, worker: Worker) -> Next | None:
        """Run a worker's step. Returns None if the step raised, or the worker died."""
        try:
            return contextvars.Context().run(self._step, worker)
        except (Crash, Exception):
            return None

    def _step(self, worker: Worker) -> Next:
        current.set(worker)
        steps, step, label = self.services.steps, worker.request.step, worker.request.label
        with LogContext(step.segment.run, step.segment.agent, step.segment.tenant):
            if label in ("claim", "inbox"):
                return attempt(steps.claim if label == "claim" else steps.read_inbox, step)
            return attempt(steps.hop, step, label)

    def _follow(self, request: StepRequest, following: Next | None) -> None:
        step = replace(request.step, count=request.step.count + 1)
        if following is None:
            if request.failures < _RETRIES:
                self._queue(replace(request, failures=request.failures + 1), 0.2 * 2**request.failures)
        elif following["next"] == "go":
            self._queue(StepRequest(step, following["label"]))
        elif following["next"] == "roll":
            self.begin(replace(step.segment, number=step.segment.number + 1, seq=following["seq"]))
        elif following["next"] != "done":
            waits = following["next"] == "wait"
            missed = waits and self.services.ledger.row(step.segment.run).unread
            inbox = StepRequest(replace(step, count=step.count + 1), "inbox", wakes=waits)
            self._queue(inbox, 0 if missed else following["seconds"])

    def _queue(self, request: StepRequest, delay: float = 0) -> None:
        if delay > 0:
            self._timers[request] = self.clock.now() + delay
        else:
            self._ready.append(request)

    def _work(self) -> None:
        while request := self._take():
            self.count_move()
            following = self.execute(worker := Worker(request))
            if not (worker.dead or worker.answered):
                worker.answered = True
                self._follow(request, worker.duplicate_answer or following)
            self.after_step(worker)

    def _take(self) -> StepRequest | None:
        while self._deliveries:
            contextvars.Context().run(deliver_notices, self.services.ledger, *self._deliveries.popleft())
        woken, now = {self._woken.popleft() for _ in range(len(self._woken))}, self.clock.now()
        for request, due in sorted(self._timers.items(), key=lambda timer: timer[1]):
            if due <= now or (request.wakes and request.step.segment.run in woken):
                del self._timers[request]
                self._ready.append(request)
        return self._ready.popleft() if self._ready else None

    def _jump(self, moment: float) -> None:
        self.count_move()
        self.clock.move_to(moment + 1e-4)

    def _next_moment(self) -> float:
        """When the engine or the sweep next has something to do."""
        with self.services.ledger.database.read() as connection:
            moments = [connection.scalar(_next_run), connection.scalar(_next_item), *self._timers.values()]
        return float(min(filter(None, moments), default=math.inf))

    def _next_tick(self) -> float:
        schedules = [each for agent in self.services.runtime.agents.values() for each in agent.schedules]
        return min((next(each.ticks_after(self.clock.now())).timestamp() for each in schedules), default=math.inf)

    def _is_recovering(self) -> bool:
        ledger = self.services.ledger
        return any(
            not each.parked
            or each.state.model_retry_at is not None
            or any(call.hold == "backoff" for call in each.state.calls.values())
            for each in (RunSnapshot(ledger, row.id) for row in ledger.every_run())
        )
