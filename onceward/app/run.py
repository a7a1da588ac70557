"""A handle on one run: read it, steer it, stop it, and answer for its calls."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any, Generic, Literal, Self, cast

from onceward.app.approvals import MAX_REASON, ApprovalRequest
from onceward.app.authorization import Act, authorize, rules_for
from onceward.app.files import store_uploads
from onceward.app.fork import fork
from onceward.app.listings import Listings, Slice
from onceward.app.runtime import Services
from onceward.app.signals import SentSignal, send_signal
from onceward.app.snapshot import RunSnapshot
from onceward.app.undo import request_undo
from onceward.app.views import CallView, TimelineEntry, Write
from onceward.base.errors import ConfigurationError, ConflictError, InvalidInputError, NotAllowedError, NotFoundError
from onceward.base.names import check_actor, check_count, check_dollars, check_name
from onceward.base.redaction import scrub
from onceward.base.serialization import plain
from onceward.base.threads import refuse_to_block_host
from onceward.base.units import Duration, seconds, spoken
from onceward.definitions.agent import Output
from onceward.definitions.files import MAX_ATTACHED, File, Uploads
from onceward.definitions.messages import Usage
from onceward.effects.recovery import LiveSender
from onceward.ledger import queries
from onceward.ledger.rows import RunRow, call_id, split_call_id
from onceward.state import facts as f
from onceward.state.decide import Reason, Status
from onceward.state.derive import PARENT_STOPPED
from onceward.state.run import Call


@dataclass(frozen=True)
class Receipt:
    """The answer to a cancel or a message: what it stopped, and what it came too late for."""

    dispatched: list[Write]
    """The latest 100 writes that had been sent. Only an undo takes one back."""
    voided: list[str]
    """The ids of calls that will now never run."""
    repeated: bool
    """Its key had been used before, so nothing new was sent."""
    _seen: Callable[[], bool] = field(repr=False, compare=False)

    @property
    def seen(self) -> bool:
        """Whether the model has had the message, or a worker has recorded the cancel."""
        return self._seen()


class Run(Generic[Output]):
    """Every property reads the ledger afresh. Once a method returns, its signal is committed and will be acted on."""

    def __init__(self, services: Services, row: RunRow) -> None:
        self.id = row.id
        self.agent = row.agent
        self.tenant = row.tenant
        self.parent_id = row.parent_id
        self._row = row
        self._services = services
        self._ledger = services.ledger

    @property
    def title(self) -> str:
        """A one-line title for people."""
        return self.snapshot().started.shown_title

    @property
    def status(self) -> Status:
        return self.snapshot().status

    @property
    def waiting_for(self) -> list[Reason]:
        return list(self.snapshot().reasons)

    @property
    def output(self) -> Output | None:
        """The final answer, as the agent's `output` type if it has one. None unless the run is completed."""
        snapshot = self.snapshot()
        agent = self._services.runtime.agents.get(self.agent)
        output, is_typed = snapshot.output(), snapshot.state.ended == "completed"
        return cast(Output, agent.output.load_or_keep(output) if agent and is_typed else output)

    @property
    def reason(self) -> str | None:
        """Why the run is stuck, over budget, stopped or failed."""
        return self.snapshot().reason

    @property
    def usage(self) -> Usage:
        """What the run and its descendants have used."""
        return self.snapshot().usage

    @property
    def unresolved(self) -> list[CallView]:
        """Writes that it or a descendant sent, and whose outcome is not known."""
        return self.snapshot().unresolved()

    def questions(self) -> list[CallView]:
        """What it and its descendants have asked with `ask_person`. Answer one with `complete`."""
        return self.snapshot().questions()

    def writes(self) -> list[Write]:
        """The latest 100 writes that it and its descendants dispatched."""
        return self.snapshot().writes()

    def files(self) -> list[File]:
        """What its workspace holds now."""
        return self.snapshot().workspace().list()

    def open_file(self, path: str) -> IO[bytes]:
        return self.snapshot().workspace().open(path)

    def children(self) -> list["Run"]:
        return [Run(self._services, row) for row in self.snapshot().descendants(queries.children)]

    def open_calls(self) -> list[CallView]:
        return self.snapshot().open_calls()

    def approvals(
        self, *, after: str | None = None, limit: int | None = None, viewer: str | None = None
    ) -> list[ApprovalRequest]:
        """The open requests of this run and its descendants, oldest first. `after` is the id of the last one seen."""
        if limit is not None and (not isinstance(limit, int) or limit < 1):
            raise InvalidInputError(f"The limit is {limit!r:.40}. Ask for 1 or more, or leave it out for all.")
        return (
            Listings(self._services, self.tenant, viewer)
            .approvals({"run_id": self.id}, Slice(limit, after=after))
            .items
        )

    def facts(self, *, after: int = 0, limit: int | None = None) -> list[TimelineEntry]:
        """The run's history, from the fact numbered `after` + 1."""
        return self.snapshot().entries(max(after, 0), limit)

    async def events(self, *, after: int = 0) -> AsyncIterator[TimelineEntry]:
        """Its facts as they are recorded, until it has ended. It holds no thread while it waits."""

        def read(after: int) -> tuple[list[TimelineEntry], bool]:
            snapshot = self.snapshot()
            return snapshot.entries(after, 100), snapshot.ended and snapshot.caught_up

        await asyncio.to_thread(self._services.take_over, [self.id])
        with self._ledger.waiters.on_loop(self.id) as pause:
            while True:
                entries, ended = await asyncio.to_thread(read, after)
                for entry in entries:
                    after = entry.seq
                    yield entry
                if ended and not entries:
                    return
                if not entries:
                    await pause(1)

    def draft(self) -> str:
        """What the model has written so far of a reply that is still streaming. Poll it: the first call asks for it."""
        return self.snapshot().draft()

    def describe(self, *, brief: bool = False) -> dict[str, Any]:
        """The run as JSON. `brief` leaves out the output and the calls."""
        return (self.snapshot().summary() if brief else self.snapshot().view()).model_dump()

    def snapshot(self) -> RunSnapshot:
        """One consistent read, from which its typed views come: `summary()`, `view()` and `entries()`."""
        return RunSnapshot(self._ledger, self.id)

    def wait(self, timeout: Duration | None = None) -> Self:
        """Block until the run has ended, is stuck, or needs someone outside. Raises TimeoutError."""
        refuse_to_block_host("`await run`")
        time_left = self._begin_wait(timeout)
        with self._ledger.waiters.on(self.id) as pause:
            while left := time_left():
                pause(left)
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        """As `wait`, without holding a thread. For a timeout, use `asyncio.timeout`."""
        return self._wait_async(None).__await__()

    def send(self, name: str, value: Any = None, *, actor: str | None = None, key: str | None = None) -> bool:
        """Send a signal. It is kept until the run waits for it, and voids nothing. False if `key` was used before."""
        self._authorize(actor, "steer")
        try:
            check_name("a signal", name)
        except ConfigurationError as error:
            raise InvalidInputError(str(error)) from None
        signal = f.SignalReceived(name=name, value=self._store(value, "The signal"), actor=optional_actor(actor))
        return not send_signal(self._services, self.id, signal, key).repeated

    def steer(
        self, text: str, *, actor: str | None = None, key: str | None = None, files: Uploads | None = None
    ) -> Receipt:
        """Send the model a message. Writes not yet dispatched are void, in working descendants too.

        It answers any open question. A completed or cancelled run goes on. The same `key` twice is one message.
        `files` join the workspace, and the model is shown the pictures and PDFs among them.
        """
        self._authorize(actor, "steer")
        signal = self._message(text, actor, files)
        sent = self._signal_tree(signal, signal.model_copy(update={"forwarded": True}), key)
        number = sent[0].after.messages
        return self._receipt(sent, lambda: self.snapshot().state.messages_seen >= number)

    def cancel(self, *, actor: str | None = None, reason: str | None = None) -> Receipt:
        """Nothing more is sent, by it or its descendants. Look-ups go on, and a late result is still recorded."""
        signal = f.StopRequested(status="cancelled", actor=optional_actor(actor), reason=optional_note(reason))
        return self._receipt(self._signal_tree(signal, PARENT_STOPPED), lambda: self.snapshot().caught_up)

    def undo(self, call: str | None = None, *, actor: str | None = None, reason: str | None = None) -> list[Write]:
        """Undo its and its descendants' writes that have an undo, or the one with the id `call`.

        Returns those writes, newest first, which is the order. An ended run works again until they are undone.
        """
        self._authorize(actor, "undo")
        if call is not None:
            self._own_call(call)
        request = f.UndoRequested(write=call, actor=optional_actor(actor), reason=optional_note(reason))
        return request_undo(self._services, self.id, request)

    def retry(self, *, actor: str | None = None) -> None:
        """Continue a stuck run from the hop that failed, or cut short the model's back-off."""
        send_signal(self._services, self.id, f.RunRetried(actor=optional_actor(actor)))

    def raise_budget(
        self,
        *,
        turns: int | None = None,
        tokens: int | None = None,
        dollars: float | None = None,
        actor: str | None = None,
    ) -> None:
        """Set new totals, and let whatever waited on the old ones go on."""
        try:
            check_count("turns", turns)
            check_count("tokens", tokens)
            limits = f.Limits(turns=turns, tokens=tokens, dollars=check_dollars("dollars", dollars))
        except ConfigurationError as error:
            raise InvalidInputError(str(error)) from None
        if limits == f.Limits():
            raise InvalidInputError("Give the new total of turns, tokens or dollars.")
        send_signal(self._services, self.id, f.BudgetRaised(limits=limits, actor=optional_actor(actor)))

    def fork(
        self,
        *,
        hop: int | None = None,
        message: str | None = None,
        model: str | None = None,
        actor: str | None = None,
        key: str | None = None,
    ) -> "Run":
        """A new run that goes on from just after `hop` (default: the latest). It repeats none of this run's writes.

        The same `key` gives the same fork, and with another hop, message or model is an error.
        """
        self._authorize(actor, "fork")
        signal = None if message is None else self._message(message, actor)
        return Run(self._services, fork(self._services, self.id, hop, signal, model, optional_actor(actor), key))

    def complete(self, call: str, result: Any = None, *, error: str | None = None, actor: str | None = None) -> None:
        """Hand in a pending call's result, or answer a question. `error` says that the work did nothing, and why."""
        if error is not None and result is not None:
            raise InvalidInputError("Give a result or an error, not both.")
        run_id, number = self._own_call(call)
        if (found := RunSnapshot(self._ledger, run_id).state.calls.get(number)) and found.hold == "input":
            self._authorize(actor, "answer")
        signal = f.OutcomeReported(
            call=number,
            source="callback",
            happened=error is None,
            give_up=error is not None,
            actor=optional_actor(actor),
            note=scrub(optional_note(error), self.tenant),
            result=None if error is not None else self._store(result, "The result"),
        )
        send_signal(self._services, run_id, signal)

    def resolve(
        self,
        call: str,
        outcome: Literal["done", "not_done", "failed"],
        *,
        attempt: int | None = None,
        result: Any = None,
        note: str | None = None,
        actor: str | None = None,
    ) -> None:
        """Say what became of a write whose outcome is unknown.

        "done": it happened, with `result`. "not_done": it did not, so send it. "failed": it did not; tell the model.
        After a message or a stop nothing is sent again, and the call's `can_resend` is False.
        `attempt` is how many sends you have looked into. It is required once someone has answered for this call.

        A gated call needs an `actor` in its role. While the call's `sender` may still send it, the last two wait.
        """
        if outcome not in ("done", "not_done", "failed"):
            raise InvalidInputError(f"The outcome is {outcome!r}. Say 'done', 'not_done' or 'failed'.")
        if result is not None and outcome != "done":
            raise InvalidInputError("Only a call that was done has a result.")
        if attempt is not None and (isinstance(attempt, bool) or not isinstance(attempt, int)):
            raise InvalidInputError("The attempt is a whole number.")
        run_id, number = self._own_call(call)
        self._check_senders(run_id, number, actor, "resend" if outcome == "not_done" else "resolve")
        signal = f.OutcomeReported(
            call=number,
            attempt=attempt,
            source="person",
            happened=outcome == "done",
            give_up=outcome == "failed",
            actor=optional_actor(actor),
            note=optional_note(note),
            result=None if result is None else self._store(result, "The result"),
        )
        send_signal(self._services, run_id, signal)

    def declare_worker_gone(self, call: str, *, actor: str, note: str | None = None) -> None:
        """State that the worker which was sending a write has ended, where that cannot be seen from here.

        Make sure of it first: if it is only frozen or cut off, the write can be made twice.
        """
        run_id, number = self._own_call(call)
        live = self._check_senders(run_id, number, check_actor(actor), "resend")
        if not live:
            raise ConflictError(f"{call} waits for no worker, so there is nothing to declare.")
        if all(each.status.provable for each in live):
            raise ConflictError(f"The end of this worker will be seen, so nobody need vouch for it. {live[0]}")
        for each in (each for each in live if not each.status.provable):
            now, note = self._ledger.now(), optional_note(note)
            signal = f.SenderStopped(call=number, attempt=each.attempt, at=now, stated=True, actor=actor, note=note)
            send_signal(self._services, run_id, signal)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.agent}>"

    async def _wait_async(self, timeout: Duration | None) -> Self:
        # Each look at the ledger borrows a thread, since it may wait for a lock.
        time_left = await asyncio.to_thread(self._begin_wait, timeout)
        with self._ledger.waiters.on_loop(self.id) as pause:
            while left := await asyncio.to_thread(time_left):
                await pause(left)
        return self

    def _begin_wait(self, timeout: Duration | None) -> Callable[[], float]:
        """Returns a function that says how long there is still to wait: 0 once the run is at rest."""
        give_up_at = math.inf if timeout is None else time.monotonic() + seconds(timeout, "The timeout")
        self._services.take_over([self.id, *(row.id for row in self.snapshot().descendants(queries.unfinished))])

        def time_left() -> float:
            if (snapshot := self.snapshot()).at_rest:
                return 0
            if (left := give_up_at - time.monotonic()) <= 0:
                raise TimeoutError(f"{self.id} is still {snapshot.status} after {spoken(seconds(timeout or 0))}.")
            return left

        return time_left

    def _authorize(self, actor: str | None, act: Act) -> None:
        authorize(self._services.runtime, self._row, optional_actor(actor), act)

    def _may_resolve(self, call: str, actor: str, act: Act = "resolve") -> bool:
        run_id, number = self._own_call(call)
        try:
            return self._authorize_call(RunSnapshot(self._ledger, run_id), number, actor, act) is not None
        except NotAllowedError:
            return False

    def _authorize_call(self, snapshot: RunSnapshot, number: int, actor: str | None, act: Act) -> Call | None:
        """Authorize an act on a call by the call's rules. Returns the call, or None if it is settled."""
        call, runtime = snapshot.state.calls.get(number), self._services.runtime
        rules = rules_for(runtime, snapshot.row, call.tool, snapshot.rules(call), call.undoes) if call else []
        authorize(runtime, snapshot.row, optional_actor(actor), act, rules)
        return call

    def _check_senders(self, run_id: str, number: int, actor: str | None, act: Act) -> list[LiveSender]:
        """Authorize an act on a call in doubt, record which of its attempts have stopped, and return the others."""
        snapshot = RunSnapshot(self._ledger, run_id)
        call = self._authorize_call(snapshot, number, actor, act)
        proofs, live = snapshot.senders(call) if call else ([], [])
        for proof in proofs:
            send_signal(self._services, run_id, proof)
        return live

    def _signal_tree(self, signal: f.Fact, for_children: f.Fact, key: str | None = None) -> list[SentSignal]:
        """From the top down, so that no child can start behind the signal's back."""
        sent = [send_signal(self._services, self.id, signal, key)]
        if sent[0].repeated and sent[0].before.messages_seen == sent[0].before.messages:
            return sent  # The model has read it, so any child started since knows better.
        for each in sent:
            for child in filter(None, (call.child for call in each.before.calls.values())):
                with suppress(ConflictError):  # It has just ended.
                    sent.append(send_signal(self._services, child, for_children, key))
        return sent

    def _receipt(self, sent: list[SentSignal], seen: Callable[[], bool]) -> Receipt:
        voided = [
            call_id(each.run_id, call.number)
            for each in sent
            for call in each.before.calls.values()
            if call.number not in each.after.calls and call.hold in (None, "approval", "backoff", "blocked", "resume")
        ]
        return Receipt(self.snapshot().writes(until=sent[-1].at), voided, sent[0].repeated, seen)

    def _message(self, text: str, actor: str | None, files: Uploads | None = None) -> f.MessageReceived:
        if not isinstance(text, str) or not (text.strip() or files):
            raise InvalidInputError("A message must be text, and not empty.")
        stored = store_uploads(self.snapshot().workspace(), files) if files else []
        if len(stored) > MAX_ATTACHED:
            raise InvalidInputError(f"A message may have at most {MAX_ATTACHED} files. Send the rest with another.")
        attached = tuple(f.Attached(path=each.path, size=each.size, digest=each.digest) for each in stored)
        return f.MessageReceived(text=self._store(text, "The message"), actor=optional_actor(actor), attached=attached)

    def _own_call(self, call: str) -> tuple[str, int]:
        run_id, number = split_call_id(call)
        if run_id != self.id and self.id not in self._ledger.row(run_id, self.tenant).path:
            raise NotFoundError(f"{call} is a call of {run_id}, not of {self.id} or its descendants.")
        return run_id, number

    def _store(self, value: Any, what: str) -> f.Content:
        try:
            return self._ledger.store(self.tenant, scrub(plain(value), self.tenant))
        except InvalidInputError as error:
            raise InvalidInputError(f"{what} cannot be stored as JSON: {error}.") from None


def optional_actor(actor: str | None) -> str | None:
    return None if actor is None else check_actor(actor)


def optional_note(text: str | None) -> str | None:
    if text is not None and (not isinstance(text, str) or len(text) > MAX_REASON):
        raise InvalidInputError(f"A reason or note must be text of at most {MAX_REASON:,} characters.")
    return text
