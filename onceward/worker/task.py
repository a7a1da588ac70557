"""Runs user code beside its hop, which keeps the lease alive and enforces the time limit, and saves its outcome.

A hop is a coroutine that awaits nothing but a `Suspension`. Under Inngest, the request's thread waits out each one. The
local engine does other runs' work meanwhile, so a run inside an async tool holds no thread.
"""

import asyncio
import contextvars
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar

from onceward.base.errors import LedgerError
from onceward.base.threads import (
    cancellable,
    event_loop,
    resolved,
    spawn,
    suspend,
    time_for_work,
    time_left,
    waited_for,
)
from onceward.ledger.rows import call_id
from onceward.state.facts import OutcomeReported, SenderStopped

T = TypeVar("T")

# Longer than a lease: a fenced worker holds the only evidence that its write may have been made twice.
_PATIENCE = 300
_TIME_TO_ANSWER = 15
_LONGEST_PAUSE = 2

logger = logging.getLogger("onceward")


class Task:
    """Starts `work` on a thread, and moves it to the event loop once it awaits `resolved(...)` of something async."""

    def __init__(self, work: Coroutine[Any, Any, Any], timeout: float, interrupted: threading.Event) -> None:
        self.limit = min(timeout, time_for_work())
        self.deadline = time.monotonic() + self.limit
        self.interrupted = interrupted
        self.value: Any = None
        self.error: BaseException | None = None
        self.done = False
        self._lock = threading.Lock()
        self._when_done: Callable[[], None] | None = None
        self._when_late: Callable[[], None] | None = None
        self._cancelled = False
        self._awaited: list[Future[Any]] = []
        self._on_loop: asyncio.Task[None] | None = None
        spawn("task", self._begin, self._run(work), contextvars.copy_context())

    @classmethod
    def of(cls, function: Callable[[], Any], timeout: float, interrupted: threading.Event) -> "Task":
        async def work() -> Any:
            return await resolved(function())

        return cls(work(), timeout, interrupted)

    @property
    def remaining(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def restart_clock(self) -> None:
        self.deadline = time.monotonic() + min(self.limit, time_for_work())

    async def wait(self, seconds: float) -> bool:
        """Whether it is done. This may return sooner, when the run is sent a signal."""
        if not self.done:
            await suspend(Suspension(seconds, self))
        return self.done

    def join(self, seconds: float) -> bool:
        """As `wait`, outside a hop."""
        (signal := threading.Lock()).acquire()
        if self.notify(signal.release):
            signal.acquire(timeout=seconds)
        return self.done

    def notify(self, callback: Callable[[], None]) -> bool:
        """Have `callback` called once it is done, instead of any earlier one. False if it is done already."""
        with self._lock:
            self._when_done = None if self.done else callback
            return not self.done

    def abandon(self, when_late: Callable[[], None] | None = None) -> bool:
        """Cancel it, if it is async; or else have `when_late` called if it ever finishes. False if it just has."""
        with self._lock:
            if self.done:
                return False
            self._when_late, self._cancelled = when_late, when_late is None
        self.interrupted.set()
        if self._cancelled:
            for future in self._awaited:
                future.cancel()
            if self._on_loop:
                self._on_loop.get_loop().call_soon_threadsafe(self._on_loop.cancel)
        return True

    def _begin(self, run: Coroutine[Any, Any, None], context: contextvars.Context) -> None:
        try:
            context.run(run.send, None)
        except StopIteration:
            return
        (busy := ExitStack()).enter_context(waited_for("task"))
        event_loop().call_soon_threadsafe(self._go_on, run, context, busy)

    def _go_on(self, run: Coroutine[Any, Any, None], context: contextvars.Context, busy: ExitStack) -> None:
        self._on_loop = asyncio.create_task(run, context=context)
        self._on_loop.add_done_callback(lambda _: busy.close())
        if self._cancelled:
            self._on_loop.cancel()

    async def _run(self, work: Coroutine[Any, Any, Any]) -> None:
        cancellable.set(self._awaited)
        try:
            self.value = await work
        except BaseException as error:  # Even sys.exit() in a tool is an outcome to record.
            self.error = error
        with self._lock:
            self.done = True
            when_done, self._when_done = self._when_done, None
        if self._when_late:
            spawn("late", contextvars.copy_context().run, self._when_late)
        if when_done:
            when_done()


class Suspension(NamedTuple):
    """A hop's pause, until so many seconds have passed or the task is done."""

    seconds: float
    task: Task | None = None


def run_blocking(hop: Coroutine[Any, Any, T]) -> T:
    """Run a hop's coroutine to its end on the calling thread."""
    try:
        while True:
            pause: Suspension = hop.send(None)
            pause.task.join(pause.seconds) if pause.task else time.sleep(pause.seconds)
    except StopIteration as end:
        result: T = end.value
        return result


async def retry_commit(save: Callable[[], T], run_id: str, outcome: OutcomeReported | SenderStopped | None) -> T:
    """Retry `save` through a database restart, since a write's outcome exists nowhere else. With none, try once."""
    give_up_at = time.monotonic() + min(_PATIENCE, time_left() - _TIME_TO_ANSWER)
    tries = 0
    while True:
        try:
            return save()
        except LedgerError as error:
            if outcome is None:
                raise
            call, tries = call_id(run_id, outcome.call), tries + 1
            if time.monotonic() > give_up_at:
                what = (
                    "ended" if isinstance(outcome, SenderStopped) else "happened" if outcome.happened else "did nothing"
                )
                logger.error("Attempt %s of %s %s, and that could not be recorded.", outcome.attempt, call, what)
                raise
            if tries == 1:
                logger.warning("The result of %s could not be saved yet: %s", call, error)
            await suspend(Suspension(min(0.1 * tries, _LONGEST_PAUSE)))


class AbandonedTasks:
    """Writes that their hops gave up on, whose late results are still recorded."""

    def __init__(self) -> None:
        self._calls: dict[Task, str] = {}
        self._changed = threading.Condition()

    def leave(self, task: Task, call_id: str, record: Callable[[], None]) -> bool:
        """Abandon the task, and have `record` called if it ever finishes. False if it just has."""

        def when_late() -> None:
            try:
                record()
            finally:
                with self._changed:
                    del self._calls[task]
                    self._changed.notify_all()

        with self._changed:
            if abandoned := task.abandon(when_late):
                self._calls[task] = call_id
        return abandoned

    def wait(self, seconds: float) -> None:
        with self._changed:
            if self._calls and seconds:
                calls = ", ".join(self._calls.values())
                logger.warning("Waiting up to %g s for the late answer to %s.", seconds, calls)
                self._changed.wait_for(lambda: not self._calls, seconds)
