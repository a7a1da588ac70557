"""One process's copy of a running workflow: its coroutine, fed with recorded results in the order they were recorded.

A replay and a live run take the same path: a live run merely has fewer new facts to read.
"""

import asyncio
import contextvars
import heapq
import itertools
import secrets
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from onceward.agents.children import arguments_for
from onceward.agents.runtime import AgentHop, AgentRuntime
from onceward.base.errors import ConfigurationError, InvalidInputError, LedgerError, choices
from onceward.base.names import UNDO
from onceward.base.redaction import redact
from onceward.base.serialization import as_json, clip, round_trip
from onceward.base.units import seconds
from onceward.definitions.effects import ToolError
from onceward.definitions.messages import Message, Result
from onceward.definitions.pending import wait_for_time
from onceward.definitions.workflow import CallError, Cancelled, Flow, Workflow
from onceward.ledger.rows import RunRow, call_id
from onceward.state import facts as f
from onceward.state.conversation import as_sent, preview
from onceward.state.run import State
from onceward.state.undo import STOPS
from onceward.telemetry.errors import describe_error
from onceward.workflows.loop import Future, WorkflowLoop
from onceward.workflows.record import Record, Recorded, sort_of

MAX_CALLS = 100_000
_MOST_REFUSALS = 1000


class CannotGoOn(Exception):
    """The code has a bug, or does not fit its record. The message says which."""


@dataclass(eq=False)
class _Request:
    """A call that the code waits for."""

    asked: f.Asked
    future: Future
    call: Recorded | None
    said: list[str]
    """What `flow.say` was given since the call before."""


class Execution:
    def __init__(self, runtime: AgentRuntime, workflow: Workflow[..., Any], run: RunRow) -> None:
        self.workflow = workflow
        self._runtime, self._ledger, self._run = runtime, runtime.ledger, run
        self._record = Record(self._canonical, self._is_same_call)
        self._loop = WorkflowLoop(self._start_timer)  # type: ignore[abstract]
        self._main: asyncio.Task[Any] | None = None
        self._seq, self._hash = 0, b""
        self._unconfirmed: f.WorkflowAdvanced | None = None
        """What it last asked to have recorded."""
        self._new: dict[_Request, None] = {}
        self._waiting: dict[_Request, None] = {}
        self._by_call: dict[Recorded, _Request] = {}
        self._answerable: list[tuple[int, int, _Request]] = []
        self._order = itertools.count()
        self._abandoned: list[Recorded] = []
        self._sampled: list[f.Sampled] = []
        self._said: list[str] = []
        self._after = self._messages_read = 0
        self._now = 0.0
        self._is_ending = self._is_closed = False
        self._refusals = 0

    @property
    def is_told_of_stop(self) -> bool:
        return self._loop.is_stopped

    # What the workflow's code calls, through its `Flow`.

    def request(self, name: str, args: dict[str, Any], files: tuple[str, ...] = ()) -> "asyncio.Future[Result]":
        return self._request(partial(self._asked, name, args, files))

    def undo(self) -> "asyncio.Future[Result]":
        details: dict[str, Any] = {"after": self._after, "cleanup": self.is_told_of_stop}
        return self._request(partial(f.Asked, call=0, id="", tool=UNDO, args={}, kind="undo", **details))

    def _request(self, ask: Callable[[], f.Asked]) -> "asyncio.Future[Result]":
        if self._is_closed or asyncio._get_running_loop() is not self._loop:
            raise GeneratorExit  # This copy is being discarded, which runs the code's `finally` blocks.
        asked = ask()
        may_go_on = self._loop.is_cleaning_up() and sort_of(asked) != "answer"
        if self.is_told_of_stop and not may_go_on:
            self._refusals += 1
            if self._refusals > _MOST_REFUSALS:  # It swallows them in a loop, so it is left waiting for good.
                return self._loop.create_future()
            raise Cancelled(self._why_stopped)
        request, self._said = _Request(asked, self._loop.create_future(), None, self._said), []
        request.future.on_cancel = partial(self._give_up, request)
        self._waiting[request] = None
        if call := self._record.match(asked):
            self._attach(request, call)
        else:
            self._new[request] = None
        return request.future

    def sample(self, kind: Any) -> Any:
        if (value := self._record.sampled(kind, self._after)) is None:
            value = {"now": self._now, "uuid": uuid.uuid4().hex, "messages": len(self._record.messages)}[kind]
            self._sampled.append(f.Sampled(kind=kind, after=self._after, value=value))
        return value

    def new_messages(self) -> list[Message]:
        first, self._messages_read = self._messages_read, max(self.sample("messages"), self._messages_read)
        return [as_sent(x, self._load(x.text)) for x in self._record.messages[first : self._messages_read]]

    def say(self, text: str) -> None:
        self._said.append(clip(round_trip(str(text)), 2000))

    # What a hop calls.

    def catch_up(self, run: RunRow) -> bool:
        """Read new facts. False if this copy is stale: its last step did not commit, or the ledger was restored."""
        for entry in self._ledger.journal.entries(run, max(self._seq, 1), warm=True):
            if entry.seq == self._seq:
                if entry.hash != self._hash:
                    return False
                continue
            self._seq, self._hash = entry.seq, entry.hash
            if self._unconfirmed:
                if getattr(entry.fact, "nonce", None) != self._unconfirmed.nonce:
                    return False
                self._unconfirmed = None
            elif isinstance(entry.fact, f.WorkflowAdvanced) and self._new:
                return False  # Another process has gone further, and may have made the calls that were held back.
            elif (call := self._record.add(entry.seq, entry.fact)) and call in self._by_call:
                self._attach(self._by_call.pop(call), call)
        return self._seq == run.seq and not self._unconfirmed

    def advance(self, hop: AgentHop, abandoned: threading.Event) -> list[f.Fact]:
        """Run the code until it must wait. Returns nothing if that has changed nothing."""
        self._now, self._loop.abandoned = round(hop.now, 3), abandoned
        self._main = self._main or self._start(hop)
        self._loop.run_until_idle()
        while self._answer_next() or self._tell_of_stop(self._main) or self._end_other_tasks(self._main):
            self._loop.run_until_idle()
        error = None if not self._main.done() or self._main.cancelled() else _cause(self._main.exception())
        if isinstance(error, LedgerError):
            raise error
        if self._waiting:
            return self._step(hop.state)
        if not (self._main.done() or self.is_told_of_stop):
            raise CannotGoOn("The workflow waits for something that no flow.call, timer or signal will bring.")
        if error and not isinstance(error, CallError | ToolError):
            raise CannotGoOn(f"The workflow raised {describe_error(error)}.")
        if self._record.unmatched_writes and self._record.reopenings and not error:
            self._record.reopenings -= 1  # A message reopened the plan that began this run, so the code runs again too.
            self._main, self._is_ending = None, False
            return self.advance(hop, abandoned)
        if self._record.unmatched_writes:
            raise self._difference(f"fails with {describe_error(error)}" if error else "ends")
        return self._step(hop.state) if self._record.open else self._finish(hop.state, self._main, error)

    def check_write(self, number: int, state: State) -> list[f.Fact]:
        """What to record instead of sending a write that today's code has not come to."""
        if number not in self._record.unmatched_writes:
            return []
        holds = [state.calls[call.asked.call] for call in self._by_call]
        if until := min((x.until for x in holds if x.hold == "backoff" and x.until), default=None):
            reason = "The workflow's code has changed, and has not come to this call again yet."
            return [f.CallHeld(call=number, hold="backoff", reason=reason, until=until)]
        raise self._difference("waits for something else")

    def close(self) -> None:
        self._is_closed = True
        self._loop.cancel_tasks()

    def _start(self, hop: AgentHop) -> "asyncio.Task[Any]":
        started: f.RunStarted = hop.fact(1)
        first = self._run
        while first.origin_id:  # A fork must make the calls that it inherits with the same arguments.
            first = self._ledger.row(first.origin_id)
        flow = Flow(self, run_id=first.id, tenant=first.tenant, actor=started.actor)
        try:
            given = [self.workflow.input.load(self._load(started.input))] if self.workflow.takes_input else []
        except InvalidInputError as error:
            raise CannotGoOn(str(error)) from None
        return self._loop.create_task(self.workflow.function(flow, *given), context=contextvars.copy_context())

    def _start_timer(self, delay: float) -> "asyncio.Future[Result]":
        return self.request(wait_for_time.name, {"duration": seconds(delay, "A sleep or timeout")})

    def _asked(self, name: str, args: dict[str, Any], files: tuple[str, ...]) -> f.Asked:
        workflow, runtime = self.workflow, self._runtime
        if child := runtime.child_of(workflow, name):
            args = arguments_for(child, args["input"]) if args.keys() == {"input"} else args
        elif not (workflow.tool(name) or workflow.catalog):
            known = choices(name, [*workflow.tools, *workflow.children])
            raise ConfigurationError(f"It calls {name!r}, which @workflow(tools=[...]) does not list. {known}")
        try:
            args = round_trip(args)
        except InvalidInputError as error:
            raise InvalidInputError(f"The arguments for {name!r} are not JSON: {error}") from None
        details = {"id": "", "after": self._after, "cleanup": self.is_told_of_stop, "files": files}
        asked = runtime.asked(workflow, self._run.tenant, 0, name, args, **details)
        is_known = child or runtime.known_tool(workflow.name, name, self._run.tenant)
        return asked if is_known else asked.model_copy(update={"kind": "write"})  # Until its server says otherwise.

    def _canonical(self, name: str) -> str:
        found = self.workflow.tool(name) or self._runtime.child_of(self.workflow, name)
        return found.name if found else name

    def _is_same_call(self, name: str, one: Any, other: Any) -> bool:
        if child := self._runtime.child_of(self.workflow, name):
            return bool(child.input.load_or_keep(one) == child.input.load_or_keep(other))
        return (tool := self.workflow.tool(name)) is not None and tool.is_same_call(one, other)

    def _attach(self, request: _Request, call: Recorded) -> None:
        request.call = call
        if call.result is None:
            self._by_call[call] = request
        else:
            heapq.heappush(self._answerable, (call.settled_at, next(self._order), request))

    def _give_up(self, request: _Request) -> None:
        """Drop a cancelled request. A new one is still recorded, or in a replay it would take a later call's record."""
        del self._waiting[request]
        if (call := request.call) and self._by_call.pop(call, None):
            self._abandoned.append(call)
        elif call and call.sort == "answer" and call.result and call.result.status == "done":
            self._record.give_back(call)

    def _answer_next(self) -> bool:
        if not self._answerable:
            return False
        request = heapq.heappop(self._answerable)[-1]
        call = request.call
        assert call
        assert call.result
        if not (request.future.done() or call.caught):
            del self._waiting[request]
            self._after = request.asked.after if call.sort == "read" else call.asked.call
            request.future.set_result(self._result(call, call.result))
        return True

    def _result(self, call: Recorded, fact: f.CallSettled) -> Result:
        content = fact.result or f.Content()
        return Result(
            call_id(self._run.id, fact.call),
            call.asked.tool,
            round_trip(call.args),
            fact.status,
            text=fact.error or preview(content),
            error=fact.error,
            note=fact.note,
            repeated=fact.repeated,
            load=partial(self._load, content),
        )

    def _tell_of_stop(self, main: "asyncio.Task[Any]") -> bool:
        """Cancel the code's tasks, once the code has come as far as it had when the run was stopped."""
        if self.is_told_of_stop or self._record.stop is None or (main.done() and not self._waiting):
            return False
        if any(not call.asked.cleanup for call in self._record.unmatched_writes.values()):
            if any(sort_of(request.asked) == "read" and request in self._waiting for request in self._new):
                return False
            raise self._difference("does something else")
        self._loop.is_stopped, waiting = True, list(self._waiting)
        self._loop.cancel_tasks(self._why_stopped)
        for request in waiting:  # Such as those of a task that was already cleaning up after a cancel of its own.
            request.future.cancel(self._why_stopped)
        return True

    @property
    def _why_stopped(self) -> str:
        stop = self._record.stop
        assert stop
        return f"The run {STOPS[stop.status]}. {stop.reason or ''}".strip()

    def _end_other_tasks(self, main: "asyncio.Task[Any]") -> bool:
        """Cancel the tasks and requests that outlive the function. After a stop, its tasks are cleaning up already."""
        if not main.done():
            return False
        if not (self._is_ending or self.is_told_of_stop):
            self._is_ending = True
            self._loop.cancel_tasks()
            return True
        return not self._loop.tasks and any(request.future.cancel() for request in list(self._waiting))

    def _step(self, state: State) -> list[f.Fact]:
        requests = list(self._new)
        is_reading = any(sort_of(request.asked) == "read" for request in self._waiting)
        if self._record.unmatched_writes and (writes := [x for x in requests if _is_wanted_write(x)]):
            if not is_reading:
                raise self._difference(f"asks for {_line(writes[0].asked)}")
            requests = [each for each in requests if each not in writes]  # Those reads may yet lead to the others.
        if state.calls_made + len(requests) > MAX_CALLS:
            raise CannotGoOn(
                f"A workflow makes at most {MAX_CALLS:,} calls. Hand parts of the work to child workflows."
            )
        calls = [x.asked.model_copy(update={"call": n}) for n, x in enumerate(requests, state.calls_made + 1)]
        withdrawn = tuple(call.asked.call for call in self._unwanted(is_reading) if not call.withdrawn)
        withdrawn += tuple(asked.call for x, asked in zip(requests, calls, strict=True) if x.future.cancelled())
        if not (calls or withdrawn or self._sampled or state.workflow != "waiting"):
            return []
        for request, asked in zip(requests, calls, strict=True):
            del self._new[request]
            call = self._record.enter(asked)
            if not request.future.cancelled():
                self._attach(request, call)
        self._record.end_step(withdrawn)
        note = " ".join(text for request in requests for text in request.said) or None
        return [self._advanced(calls=tuple(calls), withdrawn=withdrawn, note=note)]

    def _unwanted(self, is_reading: bool) -> Iterator[Recorded]:
        """Open calls that the code has given up on, and those that it has passed by since a deploy."""
        abandoned, self._abandoned = self._abandoned, []
        yield from (call for call in abandoned if call.result is None)
        if not (is_reading or self._record.unmatched_writes):
            yield from filter(self._record.is_unmatched, self._record.open.values())

    def _finish(self, state: State, main: "asyncio.Task[Any]", error: BaseException | None) -> list[f.Fact]:
        reason = error and redact(str(error))
        if state.stopping:
            return [self._advanced(finished=True, note=reason and f"While cleaning up: {reason}")]
        if error or main.cancelled():
            failure = f.StopRequested(status="failed", reason=reason or "The workflow raised CancelledError.")
            return [self._advanced(finished=True), failure]
        try:
            output = self._ledger.store(self._run.tenant, self.workflow.output.store_result(main.result()))
        except InvalidInputError as invalid:
            raise CannotGoOn(str(invalid)) from None
        return [self._advanced(finished=True, output=output, note=" ".join(self._said) or None)]

    def _advanced(self, calls: tuple[f.Asked, ...] = (), **details: Any) -> f.WorkflowAdvanced:
        sampled, self._sampled = tuple(self._sampled), []
        self._unconfirmed = f.WorkflowAdvanced(calls=calls, nonce=secrets.token_urlsafe(12), sampled=sampled, **details)
        return self._unconfirmed

    def _difference(self, instead: str) -> CannotGoOn:
        first = next(iter(self._record.unmatched_writes.values())).asked
        return CannotGoOn(
            f"The workflow's code no longer fits its record, so nothing was sent. {call_id(self._run.id, first.call)} "
            f"asked for {_line(first)}. Today's code {instead} instead."
        )

    def _load(self, content: f.Content) -> Any:
        return self._ledger.load(self._run.tenant, content)


def _is_wanted_write(request: _Request) -> bool:
    return sort_of(request.asked) == "write" and not request.future.cancelled()


def _cause(error: BaseException | None) -> BaseException | None:
    """Of a `TaskGroup`'s errors, a bug if there is one, and otherwise the first."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.split((CallError, ToolError))[1] or error).exceptions[0]
    return error


def _line(asked: f.Asked) -> str:
    return f"{asked.tool} {clip(as_json(asked.args), 600)}"
