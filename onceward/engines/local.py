"""The engine for one machine. It calls the steps directly, and holds a run's lease from hop to hop.

It stores nothing: a run that waits is forgotten, until a signal wakes it or the sweep finds it due. Each run at work
is a coroutine, and a few threads take turns at them, so the runs inside an async tool cost no thread.
"""

import contextvars
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from onceward.definitions.agent import Agent, SharedLimit
from onceward.engines.queue import Admission, Limits, RoundRobin, Throttles
from onceward.engines.segments import readable_state
from onceward.engines.steps import Next, Step, Steps
from onceward.ledger.database import low_priority
from onceward.ledger.rows import RunRow
from onceward.ledger.store import Ledger
from onceward.state.decide import RunWorkflow, Work
from onceward.telemetry.context import LogContext, current
from onceward.telemetry.errors import report
from onceward.worker.dispatch import DELIVERIES_AT_ONCE, deliver_notices
from onceward.worker.task import Suspension, Task

MAX_RUNS, MAX_RUNS_OF_A_TENANT = 4096, 1024
"""How many runs may be in a hop at once. The others queue."""
_THREADS = 4
_SWEEP_INTERVAL = 0.25
_LONGEST_TIMER = 60  # The sweep finds a later one.
_SHORTEST_WAIT = 0.01
_RETRIES = 4

logger = logging.getLogger("onceward")


@dataclass(eq=False)
class _Job:
    """The work on one run, or on its outbox items of one kind. It is kept while more is due soon."""

    key: str | tuple[str, str]
    tenant: str
    limits: Limits
    work: "Callable[[_Job], Coroutine[Any, Any, float | None]]"
    """Returns in how many seconds to do it again, if at all."""
    subject: LogContext | None = None
    priority: int = 0
    coroutine: Coroutine[Any, Any, float | None] | None = None
    context: contextvars.Context = field(default_factory=contextvars.Context)
    next_hop: tuple[Step, Next] | None = None
    """Where a run goes on after it has given up its slot to another."""
    throttled: bool = False
    """It waits for the start that it has booked."""
    again: bool = False
    """It was asked for while at work."""
    woken: bool = False
    """It was asked for since a thread last resumed it, so its next pause ends at once."""
    failures: int = 0

    def __post_init__(self) -> None:
        self.context.run(current.set, self.subject)


class LocalEngine:
    steps: Steps
    sweep: Callable[[], object]
    on_open: Callable[[], None]

    def __init__(self, ledger: Ledger, agents: Mapping[str, Agent]) -> None:
        self.client_only = False
        """If true, the engine does not open by itself, and drops requests until it is opened."""
        self.opened = False
        self._ledger = ledger
        self._agents = agents
        self._closed = threading.Event()
        # One lock guards all that follows. No step runs under it.
        self._lock = threading.RLock()
        self._has_work, self._has_earlier_alarm, self._is_idle = (threading.Condition(self._lock) for _ in range(3))
        self._jobs: dict[str | tuple[str, str], _Job] = {}
        self._throttles = Throttles()
        self._timers: dict[_Job, float] = {}
        """Jobs that begin later, by the ledger's clock."""
        self._admission: Admission[_Job] = Admission()
        self._ready: RoundRobin[_Job] = RoundRobin()
        self._paused: dict[_Job, float] = {}
        """Jobs in the middle of a hop, by the monotonic clock."""
        self._admitted = 0
        self._alarm = math.inf
        self._sweeper = threading.Thread(target=self._keep_sweeping, name="onceward-sweep", daemon=True)

    def open(self) -> None:
        with self._lock:
            if self.opened or self._closed.is_set():
                return
            self.opened = True
        for name, target in [("timers", self._keep_time), *[("steps", self._take_turns)] * _THREADS]:
            threading.Thread(target=target, name=f"onceward-{name}", daemon=True).start()
        self.on_open()
        self._sweeper.start()

    def close(self, timeout: float | None = None) -> None:
        """Begin nothing more, and wait up to `timeout` seconds for the hops that are under way."""
        give_up_at = math.inf if timeout is None else time.monotonic() + timeout
        with self._lock:
            self._closed.set()
            self._stop_if_idle()
            while self._admitted and (left := give_up_at - time.monotonic()) > 0:
                self._is_idle.wait(min(left, _SWEEP_INTERVAL))  # A Ctrl-C can fail to interrupt a wait.
        if self._sweeper.is_alive() and self._sweeper is not threading.current_thread():
            self._sweeper.join(None if timeout is None else max(give_up_at - time.monotonic(), 0))

    def successor(self) -> "LocalEngine":
        """A new engine to replace this one, which cannot reopen. It opens only when it is told to."""
        engine = LocalEngine(self._ledger, self._agents)
        engine.steps, engine.sweep, engine.on_open, engine.client_only = self.steps, self.sweep, self.on_open, True
        return engine

    @property
    def is_busy(self) -> bool:
        """Whether any job is running, or waits only for a thread."""
        return self._admitted > 0

    def start(self, runs: Sequence[RunRow]) -> None:
        for run in runs:
            agent = self._agents.get(run.agent)
            pools: dict[Any, int | None] = {None: MAX_RUNS, run.tenant: MAX_RUNS_OF_A_TENANT}
            if agent:
                overall = agent.concurrency
                pools |= {overall: overall.limit} if isinstance(overall, SharedLimit) else {agent: overall}
                pools[agent, run.tenant] = agent.tenant_concurrency
            limits = tuple((pool, size) for pool, size in pools.items() if size)
            work, subject = partial(self._advance, run.id), LogContext(run.id, run.agent, run.tenant)
            priority = readable_state(run).priority if agent and agent.priority else 0
            self._add(_Job(run.id, run.tenant, limits, work, subject, priority), None if run.segment else agent)

    def wake(self, run: RunRow) -> None:
        self.start([run])

    def dismiss(self, run: RunRow) -> None:
        """No segment waits here."""

    def deliver(self, queues: Sequence[tuple[str, str]]) -> None:
        for run_id, kind in queues:
            limits = ((("outbox", kind), DELIVERIES_AT_ONCE),)
            self._add(_Job((run_id, kind), "", limits, partial(self._drain, run_id, kind)))

    def holds(self, run_id: str) -> bool:
        """Whether the run has a job. A sleeping one does not count, so the sweep finds it if the clock jumps."""
        with self._lock:
            job = self._jobs.get(run_id)
            return job is not None and (job.throttled or job not in self._timers)

    async def _advance(self, run_id: str, job: _Job) -> float | None:
        def goes_on(done: Work, following: Work) -> bool:
            if isinstance(following, RunWorkflow):
                return True
            with self._lock:
                return not (self._admission.is_contended(job.limits) or self._closed.is_set())

        if self.steps.draining or self._closed.is_set():
            return None
        next_hop, job.next_hop = job.next_hop, None
        with low_priority():
            step, following = next_hop or self.steps.take_over(run_id, f"local-{secrets.token_hex(4)}")
            if step and following["next"] == "go":
                following = await self.steps.hops(step, following["label"], goes_on)
        if step and following["next"] == "go":
            job.next_hop = step, following
        if following["next"] in ("go", "roll"):
            return 0
        return following["seconds"] if following.get("seconds", math.inf) <= _LONGEST_TIMER else None

    async def _drain(self, run_id: str, kind: str, _: _Job) -> None:
        task = Task.of(partial(deliver_notices, self._ledger, run_id, kind), math.inf, threading.Event())
        while not await task.wait(_LONGEST_TIMER):
            pass
        if task.error:
            raise task.error

    def _add(self, job: _Job, throttled: Agent | None = None) -> None:
        if not self.client_only:
            self.open()
        with self._lock:
            if not self.opened or self._closed.is_set():
                return
            if (known := self._jobs.setdefault(job.key, job)) is job:
                delay = self._throttles.book(throttled, job.tenant, now := self._now()) - now
                job.throttled = delay > 0
                self._queue(job, delay)
            elif known.coroutine or known.next_hop:
                known.again = known.woken = True
                self._resume(known)  # So that its hop sees a cancel at once.
            elif known in self._timers and not known.throttled:
                del self._timers[known]
                self._queue(known, 0)

    def _queue(self, job: _Job, delay: float) -> None:
        if delay > 0:
            self._timers[job] = self._now() + delay
            self._set_alarm(time.monotonic() + min(delay, _SWEEP_INTERVAL))
        else:
            self._admission.put(job.limits, job, job.priority)
            self._admit()

    def _admit(self) -> None:
        for job in () if self._closed.is_set() else self._admission.admit():
            self._admitted += 1
            self._ready.put(job.tenant, job)
            self._has_work.notify()

    def _resume(self, job: _Job) -> None:
        with self._lock:
            if self._paused.pop(job, None):
                self._ready.put(job.tenant, job)
                self._has_work.notify()

    def _take_turns(self) -> None:
        while job := self._next_ready():
            assert job.coroutine
            try:
                pause: Suspension = job.context.run(job.coroutine.send, None)
            except StopIteration as end:
                job.failures = 0
                self._end(job, end.value)
            except BaseException as error:
                job.context.run(partial(report, "A step of %s failed.", job.key, error=error))
                job.failures += 1
                self._end(job, 0.1 * 2**job.failures if job.failures <= _RETRIES else None)
            else:
                self._pause(job, pause)

    def _next_ready(self) -> _Job | None:
        with self._lock:
            while not self._ready:
                if self._has_stopped:
                    return None
                self._has_work.wait()
            job = self._ready.take()
            job.coroutine = job.coroutine or job.work(job)
            job.throttled = job.woken = False
            return job

    def _pause(self, job: _Job, pause: Suspension) -> None:
        with self._lock:
            if pause.task and (job.woken or not pause.task.notify(partial(self._resume, job))):
                self._ready.put(job.tenant, job)
            else:
                self._paused[job] = time.monotonic() + pause.seconds
                self._set_alarm(self._paused[job])

    def _end(self, job: _Job, delay: float | None) -> None:
        with self._lock:
            delay, job.again, job.coroutine = 0 if job.again else delay, False, None
            # Those that wait for its slot are admitted before it queues again.
            self._admission.release(job.limits)
            self._admitted -= 1
            self._admit()
            if delay is None:
                del self._jobs[job.key]
            else:
                self._queue(job, delay)
            self._stop_if_idle()

    @property
    def _has_stopped(self) -> bool:
        return self._closed.is_set() and not self._admitted

    def _stop_if_idle(self) -> None:
        if self._has_stopped:
            for condition in (self._has_work, self._has_earlier_alarm, self._is_idle):
                condition.notify_all()

    def _set_alarm(self, moment: float) -> None:
        if moment < self._alarm:
            self._alarm = moment
            self._has_earlier_alarm.notify()

    def _keep_time(self) -> None:
        with self._lock:
            while not self._has_stopped:
                tick, now = time.monotonic(), self._now()
                for job in [job for job, until in self._paused.items() if until <= tick]:
                    self._resume(job)
                for job in [job for job, until in self._timers.items() if until <= now]:
                    del self._timers[job]
                    self._queue(job, 0)
                # The ledger's clock can jump, as when a laptop wakes, so its timers are looked at often.
                timer = min(min(self._timers.values()) - now, _SWEEP_INTERVAL) if self._timers else math.inf
                self._alarm = min([tick + timer, *self._paused.values()])
                self._has_earlier_alarm.wait(
                    None if self._alarm == math.inf else max(self._alarm - tick, _SHORTEST_WAIT)
                )

    def _keep_sweeping(self) -> None:
        while not self._closed.is_set():
            try:
                self.sweep()
            except Exception:
                logger.exception("The sweep failed. It will be made again.")
            self._closed.wait(_SWEEP_INTERVAL)

    def _now(self) -> float:
        return time.time() + self._ledger.database.skew
