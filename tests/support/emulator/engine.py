"""The emulator's interface and its threads."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import inngest

from tests.support.emulator.client import Client
from tests.support.emulator.config import Config, read_config
from tests.support.emulator.endpoint import Endpoint, WsgiEndpoint
from tests.support.emulator.events import Event, new_id
from tests.support.emulator.runs import ActiveRun
from tests.support.emulator.scheduler import Scheduler

logger = logging.getLogger("onceward.engine")


class Engine:
    """Runs Inngest functions in this process, through the SDK's real handler. It stores nothing.

        engine = Engine("shop")
        engine.start([engine.client.create_function(fn_id="ship", trigger=TriggerEvent(event="paid"))(ship)])
        engine.client.send_sync(Event(name="paid"))

    Events sent before `start` or after `close` are dropped. Every timer follows `now`, and at most `workers` steps
    run at once.
    """

    def __init__(self, app_id: str, *, now: Callable[[], float] = time.time, workers: int = 64) -> None:
        self.client: inngest.Inngest = Client(app_id, self.receive, self.cancelled_runs)
        self._now = now
        self._max_workers = workers
        self._closed = threading.Event()
        # One lock guards all that follows. No step runs under it.
        self._lock = threading.RLock()
        self._has_work = threading.Condition(self._lock)
        self._has_earlier_timer = threading.Condition(self._lock)
        self._scheduler = Scheduler((), now)
        self._endpoint: Endpoint | None = None
        self._threads: list[threading.Thread] = []
        self._workers = 0
        self._idle = 0
        # Workers that were woken or started, and have not yet looked at the queue.
        self._called = 0
        self._alarm = math.inf

    def start(
        self,
        functions: Iterable[inngest.Function[Any]],
        *,
        every: Callable[[], None] | None = None,
        interval: float = 0.25,
    ) -> None:
        """Begin to serve `functions`, or raise `UnsupportedError` naming an option that the engine does not speak.

        Cron triggers are accepted and never fire. `every` stands in for them: it is called at once and then every
        `interval` real seconds, on a thread of its own, and whatever it raises is logged.

        What only shows in a function's body (parallel steps, `step.invoke`, a wait on another form of expression)
        fails that run, with the same error in the log.
        """
        served = list(functions)
        declared = (each.get_config("").main.model_dump(mode="json", exclude_none=True) for each in served)
        self.serve([read_config(each) for each in declared], WsgiEndpoint(self.client, served))
        if every is not None:
            self._spawn("every", lambda: self._repeat(every, interval))

    def serve(self, configs: Iterable[Config], endpoint: Endpoint) -> None:
        with self._lock:
            assert self._endpoint is None, "An engine starts only once."
            self._scheduler, self._endpoint = Scheduler(configs, self._now), endpoint
            self._spawn("timers", self._keep_time)

    def wake(self) -> None:
        """Look at the timers again, because `now` has jumped. On return, every run that is due has been queued."""
        with self._lock:
            self._scheduler.fire_timers()
            self._has_earlier_timer.notify()
            self._dispatch()

    def cancel(self, run_id: str) -> bool:
        """Let the running step finish, start no other, and emit `inngest/function.cancelled`.

        Returns False if the run is unknown, has ended or was already cancelled.
        """
        with self._lock:
            cancelled = self._scheduler.cancel(run_id)
            self._dispatch()
            return cancelled

    def invoke(self, function_id: str, data: dict) -> None:
        with self._lock:
            self._scheduler.invoke(function_id, data)
            self._dispatch()

    def cancelled_runs(self, event_id: str) -> dict:
        """As `/v1/events/ID/runs` answers, but with the cancelled runs alone."""
        with self._lock:
            runs = self._scheduler.cancelled.get(event_id, ())
            return {"data": [{"run_id": run_id, "status": "Cancelled"} for run_id in runs]}

    @property
    def executions(self) -> dict[str, int]:
        return dict(self._scheduler.executions)

    @property
    def failures(self) -> list[tuple[str, str]]:
        return list(self._scheduler.failures)

    def active(self) -> list[ActiveRun]:
        """The unfinished runs, oldest first. A cancelled run is listed until its last step returns."""
        with self._lock:
            return [run.show() for run in self._scheduler.runs.values()]

    def close(self, timeout: float | None = None) -> None:
        """Forget every run, and wait up to `timeout` seconds for the steps that are running and for `every`."""
        with self._lock:
            self._closed.set()
            self._scheduler = Scheduler((), self._now)
            self._has_work.notify_all()
            self._has_earlier_timer.notify()
        deadline = None if timeout is None else time.monotonic() + timeout
        for thread in self._threads:
            thread.join(None if deadline is None else max(0, deadline - time.monotonic()))

    def receive(self, events: list[Event]) -> list[str]:
        ids = [new_id() for _ in events]
        with self._lock:
            # Before `start` and after `close` the scheduler knows no functions, so the events reach nothing.
            for event, event_id in zip(events, ids, strict=True):
                self._scheduler.receive(event, event_id)
            self._dispatch()
        return ids

    def _dispatch(self) -> None:
        """Wake whichever threads the scheduler now has work for. Follows every change to it."""
        while self._called < len(self._scheduler.queue.ready):
            if self._idle:
                self._idle -= 1
                self._has_work.notify()
            elif self._workers < self._max_workers:
                self._spawn(f"worker-{self._workers}", self._work)
                self._workers += 1
            else:
                break
            self._called += 1
        due = self._scheduler.timers.earliest()
        if due is not None and due < self._alarm:
            self._alarm = due
            self._has_earlier_timer.notify()

    def _spawn(self, name: str, target: Callable[[], None]) -> None:
        thread = threading.Thread(target=target, name=f"emulator-{name}", daemon=True)
        thread.start()
        self._threads.append(thread)

    def _work(self) -> None:
        with self._lock:
            self._called -= 1
            while not self._closed.is_set():
                if not self._take_step():
                    self._idle += 1
                    self._has_work.wait()
                    self._called -= 1

    def _take_step(self) -> bool:
        """Advance one run, if any is ready. Called with the lock held, and gives it up for the step itself."""
        # Taking before dispatching lets a lone run stay on one thread, with no hand-over between its steps.
        scheduler = self._scheduler
        run = scheduler.take()
        self._dispatch()
        if run is None:
            return False
        assert self._endpoint is not None
        self._lock.release()
        try:
            outcome = self._endpoint.advance(run)
        finally:
            self._lock.acquire()
        scheduler.settle(run, outcome)
        return True

    def _keep_time(self) -> None:
        with self._lock:
            while not self._closed.is_set():
                self._scheduler.fire_timers()
                due = self._scheduler.timers.earliest()
                self._alarm = math.inf if due is None else due
                self._dispatch()
                self._has_earlier_timer.wait(None if due is None else due - self._now())

    def _repeat(self, every: Callable[[], None], interval: float) -> None:
        while True:
            try:
                every()
            except Exception:
                logger.exception("The engine's periodic task failed. It will be called again.")
            if self._closed.wait(interval):
                return
