"""Decides what each run does next. It has no threads and no lock: the engine calls it under its own."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable

from tests.support.emulator import events
from tests.support.emulator.config import Config
from tests.support.emulator.encoding import decode, encode
from tests.support.emulator.events import Event
from tests.support.emulator.expressions import Path, look_up
from tests.support.emulator.outcomes import Completed, Failed, Outcome, Retry, Sleep, Stepped, Wait
from tests.support.emulator.queue import Queue
from tests.support.emulator.runs import Run, State
from tests.support.emulator.throttle import Throttle
from tests.support.emulator.timers import Timers
from tests.support.emulator.waits import Waits

logger = logging.getLogger("onceward.engine")

# As on the server, a run fails on recording this many steps, sleeps and waits.
MAX_STEPS = 1000
_CLOCK_SLACK = 0.002


class Scheduler:
    def __init__(self, configs: Iterable[Config], now: Callable[[], float]) -> None:
        self.runs: dict[str, Run] = {}
        self.failures: list[tuple[str, str]] = []
        """Each failed run's function and message."""
        self.cancelled: dict[str, list[str]] = {}
        """The cancelled runs of each event."""
        self.executions: Counter[str] = Counter()
        """Runs and steps of each function, as Inngest Cloud bills them."""
        self.queue = Queue()
        self.timers = Timers()
        self._now = now
        self._waits = Waits()
        self._seen = events.SeenIds()
        self._listeners: dict[str, list[Config]] = {}
        self._throttles: dict[str, Throttle] = {}
        self._configs = {config.id: config for config in configs}
        for config in self._configs.values():
            for name in {trigger.event for trigger in config.triggers}:
                self._listeners.setdefault(name, []).append(config)
            if config.rate:
                self._throttles[config.id] = Throttle(config.rate)

    def receive(self, sent: Event, event_id: str) -> None:
        """End the waits that an event matches and start the functions that it triggers. It is not kept."""
        now = self._now()
        event = {**sent, "id": sent.get("id") or event_id, "ts": sent.get("ts") or int(time.time() * 1000), "user": {}}
        encoded = encode(event)
        for run in self._waits.matching(event):
            self._resume(run, encoded)
        for config in self._listeners.get(event["name"], ()):
            if _is_triggered(config, event) and (not sent.get("id") or self._seen.add(config.id, sent["id"], now)):
                self._begin(config, event, encoded, now)

    def invoke(self, function_id: str, data: dict) -> None:
        event = {"name": "inngest/function.invoked", "data": {**data, "_inngest": {}}, "id": events.new_id(), "ts": 0}
        self._begin(self._configs[function_id], event, encode(event), self._now())

    def fire_timers(self) -> None:
        now = self._now()
        while run := self.timers.pop_due(now):
            self._resume(run, b"null")

    def take(self) -> Run | None:
        """The next run to advance. It holds its concurrency slots until `settle`."""
        while self.queue.ready:
            run = self.queue.ready.popleft()
            if not run.cancelled:
                run.state = "running"
                return run
            self.queue.release(run)
        return None

    def settle(self, run: Run, outcome: Outcome) -> None:
        # Released first, so that the run's next step goes behind those that were waiting for its slots.
        self.queue.release(run)
        self.executions[run.config.id] += isinstance(outcome, Stepped | Sleep | Wait)
        match Completed() if run.cancelled else outcome:
            case Stepped(step_id, memo):
                run.memoize(step_id, memo)
                self._enqueue(run)
            case Sleep(step_id, seconds):
                self._park(run, "sleeping", self._now() + seconds, step_id)
            case Wait(step_id, seconds, event, condition):
                self._waits.open(run, event, condition)
                self._park(run, "waiting", self._now() + seconds, step_id)
            case Retry(seconds):
                run.attempt += 1
                self._park(run, "queued", self._now() + seconds)
            case Failed(error):
                self._fail(run, error)
            case Completed():
                del self.runs[run.id]

    def cancel(self, run_id: str) -> bool:
        run = self.runs.get(run_id)
        if run is None or run.cancelled:
            return False
        run.cancelled = True
        self.cancelled.setdefault(decode(run.event)["id"], []).append(run.id)
        if run.state != "running":
            self.timers.clear(run)
            self._waits.close(run)
            del self.runs[run.id]
        self.receive(events.cancelled(run.config.id, run.id, decode(run.event)), run.id)
        return True

    def _begin(self, config: Config, event: Event, encoded: bytes, now: float) -> None:
        run = Run(events.new_id(), config, encoded, tuple(_key(event, limit.key) for limit in config.limits))
        run.priority = (config.priority and look_up(event, config.priority)) or 0
        self.runs[run.id] = run
        self.executions[config.id] += 1
        start = self._throttles[config.id].book(_key(event, config.rate.key), now) if config.rate else now
        start = max(start, now + event["ts"] / 1000 - time.time() - _CLOCK_SLACK)
        if start > now:
            self._park(run, "queued", start)
        else:
            self._enqueue(run)

    def _park(self, run: Run, state: State, due: float, step_id: str | None = None) -> None:
        run.state, run.step_id = state, step_id
        self.timers.set(run, due)

    def _resume(self, run: Run, memo: bytes) -> None:
        self.timers.clear(run)
        self._waits.close(run)
        if run.step_id is not None:
            run.memoize(run.step_id, memo)
        self._enqueue(run)

    def _enqueue(self, run: Run) -> None:
        if len(run.memos) >= MAX_STEPS:
            message = f"The run reached the limit of {MAX_STEPS} steps."
            self._fail(run, {"name": "InngestErrFunctionOverflowed", "message": message})
        else:
            run.state = "queued"
            self.queue.add(run)

    def _fail(self, run: Run, error: dict[str, str]) -> None:
        logger.error("Run %s of %s failed. %s: %s", run.id, run.config.id, error.get("name"), error.get("message"))
        del self.runs[run.id]
        self.failures.append((run.config.id, error.get("message")))
        self.receive(events.failed(run.config.id, run.id, decode(run.event), error), run.id)


def _is_triggered(config: Config, event: Event) -> bool:
    return any(
        trigger.event == event["name"] and look_up(event, trigger.condition.path) == trigger.condition.value
        for trigger in config.triggers
    )


def _key(event: Event, path: Path | None) -> str:
    return "" if path is None else str(look_up(event, path))
