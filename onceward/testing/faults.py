"""Fault injection: hooks that see a worker pass each boundary, and the three faults that can be played there.

The hooks wrap one copy of an app, so the library has none. A fault is played from inside the worker that meets it,
so no outcome depends on a race.
"""

import contextvars
import copy
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Literal, cast

from onceward.agents.conversation import Conversations
from onceward.app.runtime import Services
from onceward.base.threads import run_sync
from onceward.definitions.context import Context
from onceward.definitions.effects import ToolError
from onceward.definitions.pending import Pending
from onceward.definitions.tool import AnyTool
from onceward.engines.steps import Next, Step
from onceward.ledger.commit import RunTransaction
from onceward.ledger.rows import split_call_id
from onceward.state.run import Call
from onceward.testing.driver import Boundary, Crash, Driver, FaultPoint, Kind, Side, Worker, current
from onceward.testing.history import Send, SendHistory
from onceward.worker.dispatch import Engine
from onceward.workflows.hop import Workflows

Fault = Literal["crash", "duplicate", "stale"]

BoundaryHandler = Callable[[Worker, Boundary, FaultPoint], None]


class _Proxy:
    """Holds the wrappers in the driver's place, since the driver outlives a deploy."""

    def __init__(self, target: object) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)


class FaultHooks:
    def __init__(self, history: SendHistory, handler: BoundaryHandler) -> None:
        self._history = history
        self._handler = handler
        self._deliveries: Counter[tuple[str, str]] = Counter()

    def install(self, services: Services) -> None:
        def wrap(owner: object, name: str, wrapper: Callable[..., Any], *first: Any) -> None:
            setattr(owner, name, partial(wrapper, getattr(owner, name), *first))

        wrap(services.steps, "claim", self._step, "claim")
        wrap(services.steps, "read_inbox", self._step, "inbox")
        wrap(services.steps, "hop", self._step, None)
        wrap(services.ledger, "lock", self._lock)
        wrap(services.ledger, "commit", self._change)
        wrap(services.ledger.database, "write", self._write)
        wrap(services.ledger.database, "read", self._read)
        wrap(services.runtime, "find_tool", self._tool_of)
        services.dispatcher.engine = engine = cast(Engine, _Proxy(services.dispatcher.engine))
        for request in ("start", "wake", "dismiss", "deliver"):
            wrap(engine, request, self._event)

    def responded(self, worker: Worker) -> None:
        self._pass(worker, "after", "response", 1, FaultPoint("the response to the engine"))

    def _pass(self, worker: Worker, side: Side, kind: Kind, number: int, point: FaultPoint, attempt: int = 1) -> None:
        worker.wait_if_frozen()
        if worker.place:
            self._handler(worker, Boundary(*worker.place, side, kind, number, attempt), point)

    @contextmanager
    def _around(self, worker: Worker, kind: Kind, point: FaultPoint) -> Iterator[None]:
        number = worker.count(kind)
        self._pass(worker, "before", kind, number, point)
        yield
        self._pass(worker, "after", kind, number, point)

    def _step(self, execute: Callable[..., Next], name: str | None, step: Step, *label: str) -> Next:
        worker = current.get()
        assert worker is not None
        place = (self._history.name_run(step.segment.run, step.segment.agent), name or label[0])
        self._deliveries[place] += 1
        worker.place = (*place, self._deliveries[place])
        following = execute(step, *label)
        self._pass(worker, "before", "response", 1, FaultPoint("the response to the engine"))
        return following

    @contextmanager
    def _commit(self, point: FaultPoint) -> Iterator[None]:
        """Put a commit's boundaries outside its transaction, where a crash would be a rollback and nobody can enter."""
        worker = current.get()
        if worker is None or not worker.on_own_thread or worker.committing:
            yield
            return
        with self._around(worker, "commit", point):
            worker.committing = True
            try:
                yield
            finally:
                worker.committing = False

    @contextmanager
    def _lock(
        self, lock: Callable[..., AbstractContextManager[RunTransaction]], *args: Any
    ) -> Iterator[RunTransaction]:
        with self._commit(point := FaultPoint("a commit")):
            with lock(*args) as run:
                lease, calls = run.row.lease, run.state.calls
                yield run
            self._note(point, run, lease, calls)

    def _change(
        self, commit: Callable[..., Any], run_id: str, change: Callable[[RunTransaction], Any], *last: Any
    ) -> Any:
        tries = []

        def noted(run: RunTransaction) -> Any:
            tries.append((run, run.row.lease, run.state.calls))
            return change(run)

        with self._commit(point := FaultPoint("a commit")):
            result = commit(run_id, noted, *last)
            self._note(point, *tries[-1], recorded=len(tries) > 1)
        return result

    def _note(
        self,
        point: FaultPoint,
        run: RunTransaction,
        lease: str | None,
        calls: dict[int, Call],
        *,
        recorded: bool = False,
    ) -> None:
        """Label a commit and log its facts. With `recorded`, it fell back to the lock, and `_lock` has logged them."""
        numbers = []
        for fact in run.appended:
            if (number := getattr(fact, "call", None)) is not None:
                numbers.append(number)
                if not recorded:
                    self._history.of_call(run.row.id, run.row.agent, number).entries.append(fact)
        point.tools = tuple(dict.fromkeys(calls[each].tool for each in numbers if each in calls))
        if kinds := ", ".join(dict.fromkeys(fact.kind for fact in run.appended)):
            point.what = f"the commit of {kinds}"
        elif run.row.lease not in (None, lease):
            point.what = "the commit that takes the lease"

    @contextmanager
    def _write(self, write: Callable[[], AbstractContextManager[Any]], **_: bool) -> Iterator[Any]:
        """A throwaway ledger syncs nothing, whatever is asked."""
        with self._commit(FaultPoint("a commit")), write() as connection:
            yield connection

    def _read(self, read: Callable[[], AbstractContextManager[Any]]) -> AbstractContextManager[Any]:
        if (worker := current.get()) and worker.on_own_thread:
            worker.running.wait()
        return read()

    def _event(self, send: Callable[[Any], None], about: Any) -> None:
        worker = current.get()
        if worker is None or not worker.on_own_thread:
            return send(about)
        with self._around(worker, "event", FaultPoint("an event to the engine")):
            return send(about)

    def _tool_of(self, find: Callable[..., AnyTool | None], *args: Any) -> AnyTool | None:
        if (tool := find(*args)) is None:
            return None
        hooked = copy.copy(tool)
        vars(hooked)["invoke"] = partial(self._send, tool)
        return hooked

    def _send(self, tool: AnyTool, ctx: Context, args: Any) -> Any:
        worker, (run_id, number) = current.get(), split_call_id(ctx.call_id)
        assert worker is not None
        point = FaultPoint(f"the send of call {number}", (tool.name,))
        attempt = worker.count(("send", number))
        try:
            self._pass(worker, "before", "send", number, point, attempt)
            send = Send(tool.name, tool.effect, ctx.idempotency_key)
            self._history.of_call(run_id, ctx.agent, number).entries.append(send)
            try:
                send.value = run_sync(tool.invoke(ctx, args))
                send.outcome = "pending" if isinstance(send.value, Pending) else "returned"
            except ToolError:
                send.outcome = "refused"
                raise
            finally:
                self._pass(worker, "after", "send", number, point, attempt)
            return send.value
        finally:
            if worker.frozen_in == number:
                worker.running.set()


def inject(fault: Fault, driver: Driver, worker: Worker, boundary: Boundary) -> None:
    if boundary.kind == "send":
        worker.frozen_in = boundary.number
        worker.running.clear()
    # Another worker acts during the fault. It has no workflow in memory, and must replay.
    steps = driver.services.steps
    own, steps.workflows = steps.workflows, Workflows()
    try:
        contextvars.Context().run(FAULTS[fault], driver, worker)
    finally:
        steps.workflows.close()
        steps.workflows = own


def replace_worker(driver: Driver, worker: Worker) -> None:
    """Drop a dead worker's caches and let another take over. Call it once the worker's stack has unwound."""
    driver.services.runtime.conversations = Conversations(driver.services.ledger)
    driver.services.steps.workflows.close()
    driver.recover(driver.give_up_on(worker))


def _crash(driver: Driver, worker: Worker) -> None:
    """The worker dies. Once it has answered, that would change nothing, so the engine dies and forgets everything."""
    if not worker.answered:
        worker.dead = True
        raise Crash
    driver.wipe()
    driver.recover()


def _duplicate(driver: Driver, worker: Worker) -> None:
    """Another worker gets the same request with the same ids, and the engine hears that one. The event repeats too."""
    worker.duplicate_answer = driver.execute(Worker(worker.request))
    driver.begin(worker.request.step.segment)


def _stale(driver: Driver, worker: Worker) -> None:
    """The worker freezes past its lease, others do all that they can, and then it goes on as if it were in charge."""
    answered = worker.answered
    driver.recover(driver.give_up_on(worker))
    if answered:
        driver.execute(Worker(worker.request))


FAULTS: dict[Fault, Callable[[Driver, Worker], None]] = {"crash": _crash, "duplicate": _duplicate, "stale": _stale}
