"""Answers a replayed run's calls from its script. It stands in for the hops that would run a tool."""

import copy
import re
from bisect import insort
from collections import deque
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from onceward.agents.runtime import AgentHop
from onceward.base.serialization import as_json, clip, fingerprint, plain
from onceward.base.threads import resolved, run_sync
from onceward.base.units import seconds
from onceward.catalog.catalog import SEARCH_TOOLS
from onceward.definitions.context import CallHook
from onceward.definitions.effects import ToolError
from onceward.definitions.pending import Pending, ask_person, sleep, wait_for_signal, wait_for_time
from onceward.definitions.tool import AnyTool
from onceward.definitions.toolbox import CALL_TOOL
from onceward.effects.call import Bound, bind, failed
from onceward.effects.deduplication import NewWrite, deduplicate
from onceward.ledger import claims
from onceward.replay.comparison import Unrecorded, Write, changed_arguments
from onceward.replay.isolation import OfflineContext
from onceward.replay.recording import Recording
from onceward.replay.script import Event, RecordedCall, Roles, Script, merged
from onceward.state import facts as f
from onceward.state.run import Call

_NEVER = float("inf")
_TOLERANCE = 1  # In seconds, since the times of facts are rounded.
_WAITS = (sleep, wait_for_signal, wait_for_time)


@dataclass(eq=False)
class PlayedCall:
    number: int
    recorded: RecordedCall | None = None
    since: float = _NEVER
    """The position after which an outside event counts as arriving while the call was open."""
    events: deque[Event] = field(default_factory=deque)
    write: Write | None = None
    is_exact: bool = False
    is_answered: bool = False
    """It asks for a child, and is answered from the record with no run."""
    wakes_at: float = 0


class Calls:
    """Each call is held when it is asked for, and then given its recorded events one at a time."""

    def __init__(self, script: Script, agent: str, recording: Recording) -> None:
        self.script = script
        self.played: dict[int, PlayedCall] = {}
        self.unrecorded: list[Unrecorded] = []
        self.notes: list[str] = []
        self.has_guessed = False
        """A write was given a result that the record does not hold."""
        self._agent = agent
        self._recording = recording
        self._fresh: list[RecordedCall] = []
        """The reads that have been answered since the last write or wait. They may be answered again."""

    @property
    def writes(self) -> list[Write]:
        return [x.write for x in self.played.values() if x.write and (x.write.sent or x.write.asks)]

    async def hold(self, hop: AgentHop, calls: list[Call]) -> list[f.Fact]:
        facts: list[f.Fact] = [held(call) for call in calls if call.number in self.played]
        bounds: list[Bound] = []
        for call in (each for each in calls if each.number not in self.played):
            self.played[call.number] = PlayedCall(call.number)
            bound = await bind(hop, call)
            if isinstance(bound, Bound):
                bounds.append(bound)
            elif isinstance(bound, f.CallSettled):
                self.script.take([call.tool], hop.asked(call))
                facts.append(bound)
            else:  # Its server's tools were never listed.
                self.unrecorded.append(Unrecorded(self._agent, call.tool, hop.asked(call)))
                facts.append(held(call))
        # Every exact match first, so that no changed call is paired with the record of an unchanged one.
        found = [self.script.take(x.tool.names, hop.asked(x.call), x.tool) for x in bounds]
        for bound, recorded in zip(bounds, found, strict=True):
            if bound.tool.kind != bound.call.kind:
                facts.append(f.CallReclassified(call=bound.call.number, to=bound.tool.kind))
            facts.append(held(bound.call))
            await self._plan(hop, bound, recorded)
        return facts

    def match_children(self, hop: AgentHop, calls: list[Call]) -> None:
        """Pair calls with recorded children. A model rewords tasks, so an inexact call gets that agent's next child."""
        new = {x.number: x for x in calls if x.number not in self.played}
        names = {n: getattr(hop.runtime.agents.get(x.tool), "names", (x.tool,)) for n, x in new.items()}
        exact = {n: self.script.take(names[n], hop.asked(x)) for n, x in new.items()}
        for number, recorded in exact.items():
            played = self.played[number] = PlayedCall(number, is_exact=recorded is not None)
            others = (self.script.use(x) for x in self.script.named(names[number]) if x.child and not x.used)
            if recorded := recorded or next(others, None):
                played.recorded, played.since = recorded, recorded.position

    async def play(self, hop: AgentHop, played: PlayedCall) -> list[f.Fact]:
        """Return the facts of the call's next recorded event."""
        position, fact = played.events.popleft()
        self.script.reach(position)
        self.script.now = max(self.script.now, played.wakes_at if isinstance(fact, f.CallSettled) else 0)
        call = hop.state.calls[played.number]
        change: dict[str, Any] = {"call": call.number}
        stopped = await bind(hop, call) if _blocked_the_write(played, fact) else None
        if isinstance(stopped, Bound) and self._would_pass(hop, stopped, played):
            played.events.clear()
            await self._plan(hop, stopped, None)
            return []
        match fact:
            case None:
                return await self._send(hop, call, played)
            case f.CallSettled(status="not_run") if (
                played.is_exact and played.recorded and not played.recorded.is_inherited
            ):
                # The cause that voided it in the record has not occurred in this replay.
                played.events.clear()
                if call.kind == "child":
                    played.recorded, played.is_exact, played.is_answered = None, False, False
                    return [f.TimerFired(call=call.number)]
                if isinstance(bound := await bind(hop, call), Bound):
                    await self._plan(hop, bound, None)
                return []
            case f.CallSettled():
                self.script.signals.pop(fact.signal or 0, None)
                change["signal"] = None
                if played.recorded and fact.status == "done" and call.kind == "read" and call.hold == "blocked":
                    self._fresh.append(played.recorded)
            case f.ApprovalRequested():
                change |= {"request": hop.state.requests_made + 1, "expires_at": None, "undoes": call.undoes}
                if isinstance(bound := await bind(hop, call), Bound):
                    self._expire_sooner(played, bound.tool, fact, int(position))
            case f.ApprovalAnswered() | f.ApprovalExpired():
                change["request"] = call.request.number if call.request else 0
            case f.CallPending():
                change["until"] = None
                self._fresh.clear()
        if played.write and isinstance(fact, f.ApprovalRequested):
            played.write.asks = True
        if played.write and isinstance(fact, f.ApprovalAnswered) and fact.approved and fact.args is not None:
            played.write.args = fact.args
        return [fact.model_copy(update=change)]

    async def _plan(self, hop: AgentHop, bound: Bound, recorded: RecordedCall | None) -> None:
        played, tool = self.played[bound.call.number], bound.tool
        needed, perhaps = _roles(bound, bound.stored)
        if recorded and recorded.roles and not (needed or perhaps):
            # Nobody would be asked today, so nobody would deny it, edit it or keep it waiting.
            went_through = recorded.was_sent or (recorded.result and recorded.result.status in ("done", "failed"))
            if recorded.edited is not None or not went_through:
                recorded = None
        if tool is hop.runtime.read_result or (recorded and not recorded.has_answer):
            recorded = None  # A page's `ref` is a fact's number, which differs from the record's.
        played.recorded, played.is_exact = recorded, recorded is not None
        if tool.writes:
            played.write = Write(self._agent, tool.name, bound.stored, needed, perhaps)
        if recorded:
            played.since, played.events = recorded.position, deque(recorded.events)
            if played.write:
                _compare_rules(played.write, bound, recorded)
        elif played.write:
            self._plan_new_write(hop, bound, played, played.write)
        else:
            await self._plan_new_read(hop, bound, played)

    def _plan_new_write(self, hop: AgentHop, bound: Bound, played: PlayedCall, write: Write) -> None:
        """Plan an unrecorded write as approved and done, at the position of the most similar recorded write."""
        others = [x for x in self.script.named(bound.tool.names) if x.kind == "write" and not (x.used or x.paired)]
        like = min(others, key=lambda x: len(changed_arguments(x.args, bound.stored)), default=None)
        position, result = self.script.cursor, None
        write.asks = bool(write.roles or write.perhaps)
        if like:
            like.paired, played.recorded = True, like
            self.script.reach(like.position)
            if write.asks and like.roles:
                played.since = like.position
                ends = (x.position for x in like.events if x.fact is None or isinstance(x.fact, f.CallSettled))
                if (position := next(ends, _NEVER)) == _NEVER:
                    return  # Nobody has answered yet.
            if like.result and like.result.status == "done" and like.result.result:
                value = hop.ledger.load(hop.row.tenant, like.result.result)
                result = hop.ledger.store(hop.row.tenant, _adapted(value, changed_arguments(like.args, bound.stored)))
        self.has_guessed = True
        done = f.CallSettled(call=played.number, status="done", result=result, note=None if result else "Done.")
        played.events = deque([Event(position, None), Event(position, done)])

    async def _plan_new_read(self, hop: AgentHop, bound: Bound, played: PlayedCall) -> None:
        tool = bound.tool
        searches = hop.tools.catalog is not None and tool.name in (SEARCH_TOOLS, CALL_TOOL)
        again = (x for x in reversed(self._fresh) if x.asked.tool in tool.names)
        if tool is ask_person:
            self._plan_question(bound, played)
        elif tool is hop.runtime.read_result or searches or tool in _WAITS:
            await self._run_built_in(hop, bound, played)
        elif same := next((x.result for x in again if x.is_same(tool, hop.asked(bound.call))), None):
            played.events.append(Event(self.script.cursor, same.model_copy(update={"files": None})))
        else:
            self.unrecorded.append(Unrecorded(self._agent, tool.name, bound.stored))

    async def _run_built_in(self, hop: AgentHop, bound: Bound, played: PlayedCall) -> None:
        """Run one of the library's own tools, which read nothing but the temporary ledger."""
        try:
            value = await resolved(bound.tool.invoke(bound.ctx, bound.args))
        except ToolError as error:
            played.events.append(Event(self.script.cursor, failed(bound.call, str(error))))
            return
        if isinstance(value, Pending):
            self._plan_wait(played, value)
        else:
            done = f.CallSettled(call=0, status="done", result=hop.ledger.store(hop.row.tenant, plain(value)))
            played.events.append(Event(self.script.cursor, done))

    def _plan_question(self, bound: Bound, played: PlayedCall) -> None:
        """Give an unmatched question the answer to the next recorded one, since a model rewords its questions."""
        if (asked := next((x for x in self.script.named(bound.tool.names) if not x.used), None)) is None:
            self.unrecorded.append(Unrecorded(self._agent, bound.tool.name, bound.stored))
            return
        then, now = (clip(as_json(each), 200) for each in (asked.args, bound.stored))
        self.notes.append(f"{now} was given the answer to {then}.")
        played.recorded, played.since, played.events = self.script.use(asked), asked.position, deque(asked.events)

    def _plan_wait(self, played: PlayedCall, wait: Pending) -> None:
        """Plan a wait that the record lacks, setting its timer against the recorded times."""
        script = self.script
        played.since = script.cursor
        played.events.append(Event(script.cursor, f.CallPending(call=0, hold=wait.hold, note=wait.note)))
        ends_at = _NEVER if wait.timeout is None else script.now + seconds(wait.timeout)
        sent = (n for n, x in script.signals.items() if x.name == wait.note and script.time_of(n) <= ends_at)
        if wait.hold == "signal" and (position := next(sent, None)):
            value = script.signals.pop(position).value
            played.events.append(Event(position, f.CallSettled(call=0, status="done", result=value)))
        elif ends_at < _NEVER:
            ending = f.CallSettled(call=0, status="done", note="The time has passed.")
            if wait.hold == "signal":
                ending = f.CallSettled(call=0, status="expired", error=f"No signal {wait.note!r} came in time.")
            played.wakes_at = ends_at
            played.events.append(Event(script.position_at(ends_at), ending))

    def _expire_sooner(self, played: PlayedCall, tool: AnyTool, request: f.ApprovalRequested, position: int) -> None:
        """Expire the request if the current rule would not have waited as long as the recorded answer took."""
        rules = [each for each in tool.approvals if each.approvers == request.rule.role]
        answers = list(takewhile(lambda each: isinstance(each.fact, f.ApprovalAnswered), played.events))
        if not (answers and rules and all(each.expires for each in rules)):
            return
        rule = max(rules, key=lambda each: seconds(each.expires or 0))
        ends_at = self.script.time_of(position) + seconds(rule.expires or 0)
        is_sooner = request.expires_at is None or ends_at < request.expires_at - _TOLERANCE
        if is_sooner and ends_at < self.script.time_of(int(answers[-1].position)):
            at, reason = self.script.position_at(ends_at), f"Nobody approved {tool.name} in time."
            played.events = deque([Event(at, f.ApprovalExpired(call=0, request=0))])
            if rule.on_expiry == "cancel":
                stop = Event(at - 0.25, f.StopRequested(status="cancelled", reason=reason))
                insort(self.script.outside, stop, key=lambda each: each.position)

    def _would_pass(self, hop: AgentHop, bound: Bound, played: PlayedCall) -> bool:
        """Whether a write that a check stopped gets past today's. What cannot be checked here decides as it did."""
        assert played.write
        assert played.recorded
        write, is_live = _deduplicate(hop, bound)
        if isinstance(write, list) or write.repeats:
            return False
        tool, first, recording = bound.tool, played.recorded.duplicated_run, self._recording
        if first is None:  # A preview, a connector or a server may have refused it.
            is_live |= bool(played.write.roles or tool.connectors or not hop.tools.declared(tool.name))
        elif first not in recording.histories:
            has_relatives = recording.root.started.parent or recording.root.state.driver == "call"
            is_fork = recording.root.id != recording.root.first_id
            is_live |= bool(tool.identity or write.undoes or is_fork or (has_relatives and not tool.repeatable))
        if is_live:
            self.notes.append(f"A call of {tool.name} was stopped by what a replay cannot check, as recorded.")
        return not is_live

    async def _send(self, hop: AgentHop, call: Call, played: PlayedCall) -> list[f.Fact]:
        """Deduplicate, and record the intent with its claims, which repeats and undos go by. Nothing is sent."""
        bound = await bind(hop, call)
        if not isinstance(bound, Bound):
            return [bound]
        write, _ = _deduplicate(hop, bound)
        assert played.write
        if isinstance(write, list):
            if all(isinstance(each, f.CallSettled) for each in write) and write:
                played.write.asks = False
                return write
            write = NewWrite(())  # It would wait for another call's outcome, which is played back later.
        intent = f.IntentRecorded(
            call=call.number,
            tool=bound.tool.name,
            args=bound.stored,
            key=bound.ctx.idempotency_key,
            effect="keyed",
            first_sent_at=hop.now,
            claims=write.claims,
            undoes=write.undoes,
        )
        with hop.ledger.lock(hop.row.id) as run:
            claims.take(run.connection, run.row, call.number, intent.claims, fingerprint(intent.args), run.now)
        played.write.sent = True
        played.write.repeats = bool(write.repeats) and not (
            played.is_exact and played.recorded and played.recorded.repeats
        )
        self._fresh.clear()
        return [intent, f.CallPending(call=call.number, hold="callback")]


def recorded_writes(script: Script, agent: str) -> list[Write]:
    """List the recorded writes that were sent, or put before a person."""
    writes = []
    for call in (each for each in script.calls.values() if each.kind == "write"):
        asks = any(isinstance(event.fact, f.ApprovalRequested) for event in call.events)
        if call.was_sent or asks:
            outcome = call.result.status if call.result else "waiting"
            args = call.args if call.edited is None else call.edited
            writes.append(Write(agent, call.asked.tool, args, call.roles, {}, call.was_sent, asks, outcome, call))
    return writes


def held(call: Call) -> f.CallHeld:
    return f.CallHeld(call=call.number, hold="blocked", reason="It waits for the record.")


def _blocked_the_write(played: PlayedCall, fact: f.Fact | None) -> bool:
    """Whether the fact is a check's, which kept this very write from being sent."""
    recorded = played.recorded
    if not (played.write and played.is_exact and recorded) or recorded.has_intent or recorded.is_inherited:
        return False
    if isinstance(fact, f.ApprovalRequested):
        return fact.rule.anyone
    return isinstance(fact, f.CallSettled) and fact.status in ("done", "failed")


def _compare_rules(write: Write, bound: Bound, recorded: RecordedCall) -> None:
    """Set the approvers of an unchanged call. A rule that cannot be evaluated is taken to decide as recorded."""
    write.source = recorded
    if recorded.edited is not None:
        needed, perhaps = _roles(bound, recorded.edited)
        write.roles, write.perhaps = merged(write.roles, needed), merged(write.perhaps, perhaps)
    write.is_assumed = bool(write.perhaps)
    write.roles = merged(write.roles, {role: n for role, n in write.perhaps.items() if role in recorded.roles})
    write.perhaps = {}


def _roles(bound: Bound, args: dict[str, Any]) -> tuple[Roles, Roles]:
    """Return the roles that must approve now, and those whose rule needs live data to tell. No preview runs."""
    needed: Roles = {}
    perhaps: Roles = {}
    for rule in bound.tool.approvals:
        ctx, verdict = OfflineContext(bound.ctx), None
        try:
            verdict = _call(rule.when, ctx, bound.tool, args) if rule.when else None
        except Exception:
            verdict = None  # As at the gate, a rule that raises applies.
        if ctx.refused:
            perhaps = merged(perhaps, {rule.approvers: rule.quorum})
        elif verdict is None or verdict:
            needed = merged(needed, {rule.approvers: rule.quorum})
    return needed, perhaps


def _deduplicate(hop: AgentHop, bound: Bound) -> tuple[NewWrite | list[f.Fact], bool]:
    """Deduplicate offline, and say whether the identity needs live data. If so, it is unique to this call."""
    tool, identity, ctx = copy.copy(bound.tool), bound.tool.identity, OfflineContext(bound.ctx)

    def offline(*_: Any) -> Any:
        try:
            named = identity and _call(identity, ctx, tool, bound.stored)
        except Exception:
            if not ctx.refused:
                raise
        return bound.ctx.call_id if ctx.refused else named

    tool.identity = offline if identity else None
    try:
        return deduplicate(hop, replace(bound, tool=tool), None), ctx.refused
    except ToolError as error:
        return [failed(bound.call, str(error))], ctx.refused


def _call(callback: CallHook, ctx: Any, tool: AnyTool, args: dict[str, Any]) -> Any:
    return run_sync(callback(ctx, tool.validate(plain(args))))


def _adapted(value: Any, changes: dict[str, tuple[Any, Any]], name: str = "") -> Any:
    """A recorded result, with the new arguments wherever it repeats the old ones."""
    if isinstance(value, dict):
        return {key: _adapted(item, changes, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_adapted(item, changes, name) for item in value]
    for path, (old, new) in changes.items():
        if value == old and path.rpartition(".")[2] == name:
            return new
        if isinstance(value, str) and type(old) in (str, int, float) and str(old):
            value = str(new).join(re.split(rf"(?<![\w-]){re.escape(str(old))}(?![\w-])", value))
    return value
