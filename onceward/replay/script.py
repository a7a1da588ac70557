"""A recorded run, arranged for playing back: its calls, what came from outside, and how far the replay has come.

A position is a fact's number in the record. It orders what is played back, whatever the replay's own facts number.
"""

import re
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import uuid4

from onceward.base.errors import InvalidInputError
from onceward.base.serialization import fingerprint, plain
from onceward.definitions.arguments import without
from onceward.definitions.tool import AnyTool
from onceward.ledger.rows import split_call_id
from onceward.replay.recording import Entry
from onceward.state import facts as f

Roles = dict[str, int]
"""The roles that must approve a call, each with its quorum."""

_UNSENT = ("not_run", "denied", "expired")
# The run's own definitions refused such a call, so its result says nothing of what the tool would have answered.
_REFUSALS = ("There is no tool ", "The arguments for ", "Not run: '", "No child was started")
_DUPLICATE = re.compile(r"(?:Already (?:un)?done by|Conflict, so nothing was sent:) (call_[a-z0-9]+_\d+)")


class Event(NamedTuple):
    position: float
    fact: f.Fact | None
    """None stands for the sending of a write."""


@dataclass(eq=False)
class RecordedCall:
    asked: f.Asked
    position: int
    kind: f.CallKind
    events: list[Event] = field(default_factory=list)
    stored: dict[str, Any] | None = None
    """Its arguments with the defaults of the time, before any edit."""
    edited: dict[str, Any] | None = None
    roles: Roles = field(default_factory=dict)
    result: f.CallSettled | None = None
    child: str | None = None
    has_intent: bool = False
    was_held: bool = False
    is_inherited: bool = False
    """A fork took its result over from the original run."""
    used: bool = False
    paired: bool = False
    """It stands for a write with other arguments."""

    @property
    def args(self) -> Any:
        return self.asked.args if self.stored is None else self.stored

    @property
    def was_sent(self) -> bool:
        return self.has_intent and not (self.result and self.result.status in _UNSENT)

    @property
    def has_answer(self) -> bool:
        """The record says what became of it, if only that it waits."""
        if self.result is None:
            return self.was_held or self.has_intent
        return self.has_intent or not (self.result.error or "").startswith(_REFUSALS)

    @property
    def repeats(self) -> str | None:
        """The earlier call that a person was told it repeats."""
        requests = (x.fact for x in self.events if isinstance(x.fact, f.ApprovalRequested))
        return next((each.repeats for each in requests if each.repeats), None)

    @property
    def duplicated_run(self) -> str | None:
        """The run whose write deduplication took this one for."""
        found = self.result and _DUPLICATE.match(self.result.error or self.result.note or "")
        first = found[1] if found else self.repeats
        return first and split_call_id(first)[0]

    def is_same(self, tool: AnyTool, asked: Any) -> bool:
        """Whether `asked` is this call, ignoring new parameters at their defaults and values generated on both sides.

        A changed default is, and so is a type or a validator that would alter what was sent.
        """
        try:
            then, now = (tool.significant(tool.validate(plain(each))) for each in (self.args, asked))
            if then != now:
                places = tool.generated(asked) & tool.generated(self.asked.args)
                if without(then, places) != without(now, places):
                    return False
            return all(_holds(tool.store(plain(each)), each) for each in (self.stored, self.edited) if each)
        except InvalidInputError:
            return False

    def add(self, position: int, fact: f.Fact) -> None:
        match fact:
            case f.CallReclassified():
                self.kind = fact.to
            case f.ChildStarted():
                self.child, self.was_held = fact.run, True
            case f.CallHeld():
                self.was_held = True
            case f.ApprovalRequested():
                self._note(fact.args, [fact.rule])
                self.events.append(Event(position, fact))
            case f.IntentRecorded():
                self._note(fact.args, fact.rules)
                if not self.has_intent:
                    self.events.append(Event(position, None))
                self.has_intent = True
            case f.ApprovalAnswered() | f.ApprovalExpired() | f.CallPending() | f.DoubtCleared():
                self.was_held = True
                if isinstance(fact, f.ApprovalAnswered) and fact.approved and fact.args is not None:
                    self.edited = fact.args
                self.events.append(Event(position, fact))
            case f.CallSettled():
                self.result = fact
                self.events = [*(x for x in self.events if x.fact or self.was_sent), Event(position, fact)]

    def _note(self, args: dict[str, Any], rules: Sequence[f.Rule]) -> None:
        self.was_held, self.stored = True, args if self.stored is None else self.stored
        self.roles = merged(self.roles, *({rule.role: rule.quorum} for rule in rules if not rule.anyone))


class Script:
    def __init__(self, entries: Sequence[Entry], start: float) -> None:
        self.calls: dict[int, RecordedCall] = {}
        self.outside: list[Event] = []
        """Messages, stops and the like that have not been played yet."""
        self.signals: dict[int, f.SignalReceived] = {}
        """The signals that no call has taken yet, by position."""
        self.cursor: float = 1
        self.now = entries[0].at if entries else start
        """The recorded time at the cursor."""
        self._entries = entries
        self._times = [each.at for each in entries]
        self._boundaries: list[int] = []
        self._by_tool: defaultdict[str, list[RecordedCall]] = defaultdict(list)
        self._by_args: defaultdict[str, deque[RecordedCall]] = defaultdict(deque)
        self._samples: defaultdict[tuple[str, int], deque[Any]] = defaultdict(deque)
        cause: f.Fact | None = None
        for position, (_, fact) in enumerate(entries, 1):
            self._add(position, fact, cause)
            cause = cause if isinstance(fact, f.CallSettled) else fact

    def _add(self, position: int, fact: f.Fact, cause: f.Fact | None) -> None:
        """Index one fact. `cause` is the last fact before it that is not a result."""
        if isinstance(fact, f.ModelReplied | f.WorkflowAdvanced | f.RunEnded):
            self._boundaries.append(position)
        for sample in fact.sampled if isinstance(fact, f.WorkflowAdvanced) else ():
            self._samples[sample.kind, sample.after].append(sample.value)
        match fact:
            case f.ModelReplied() | f.CallRequested():
                for asked in fact.calls:
                    call = self.calls[asked.call] = RecordedCall(asked, position, asked.kind)
                    self._by_tool[asked.tool].append(call)
                    self._by_args[fingerprint(asked.tool, asked.args)].append(call)
            case f.SignalReceived():
                self.signals[position] = fact
            case f.RunStuck() if isinstance(cause, f.OutcomeReported | f.AttemptLost):
                self.outside.append(Event(position, fact))  # Caused by a write's outcome, not by the code.
            case f.StopRequested(status="failed") | f.UndoRequested(declared=True):
                pass  # These follow from the code, so today's must come to them by itself.
            case (
                f.MessageReceived()
                | f.StopRequested()
                | f.UndoRequested()
                | f.BudgetRaised()
                | f.RunRetried()
                | f.RunForked()
            ):
                self.outside.append(Event(position, fact))
            case _ if (number := getattr(fact, "call", None)) in self.calls:
                self.calls[number].add(position, fact)
                self.calls[number].is_inherited |= isinstance(fact, f.CallSettled) and isinstance(cause, f.RunForked)

    def reach(self, position: float) -> None:
        self.cursor = max(self.cursor, position)
        if self._times:
            self.now = max(self.now, self._times[min(int(self.cursor), len(self._times)) - 1])

    def position_at(self, moment: float) -> float:
        """Return the position between the facts before that time and those after."""
        return max(bisect_right(self._times, moment) + 0.5, self.cursor)

    def time_of(self, position: int) -> float:
        return self._times[position - 1]

    @property
    def boundary(self) -> float:
        """The position of the next recorded reply or of the run's end. All earlier facts were input to it."""
        index = bisect_right(self._boundaries, self.cursor)
        return self._boundaries[index] if index < len(self._boundaries) else float("inf")

    def pass_reply_without_calls(self) -> bool:
        """Skip the record's next reply if it has no calls, and return whether it was skipped."""
        following = self._entries[int(self.boundary) - 1].fact if self.boundary <= len(self._entries) else None
        if is_alike := isinstance(following, f.ModelReplied | f.WorkflowAdvanced) and not following.calls:
            self.reach(self.boundary)
        return is_alike

    def named(self, names: Iterable[str]) -> list[RecordedCall]:
        return sorted((call for name in names for call in self._by_tool.get(name, ())), key=lambda x: x.asked.call)

    def take(self, names: Sequence[str], args: Any, tool: AnyTool | None = None) -> RecordedCall | None:
        """Take the first unused recorded call that is the same. The look-up by digest only spares a search."""
        alike = self._by_args[fingerprint(names[0], args)]
        while alike and alike[0].used:
            alike.popleft()

        def fits(call: RecordedCall) -> bool:
            if call.used or (tool is not None and tool.writes != (call.kind == "write")):
                return False
            return call.is_same(tool, args) if tool else fingerprint(call.args) == fingerprint(args)

        found = alike[0] if alike and fits(alike[0]) else next(filter(fits, self.named(names)), None)
        return found and self.use(found)

    def use(self, call: RecordedCall) -> RecordedCall:
        call.used = True
        self.reach(call.position)
        return call

    def sample(self, kind: str, after: int | None) -> Any:
        """`now()` or `uuid()`, as it was after that recorded call. An id may also have moved to another place."""
        if values := self._samples.get((kind, -1 if after is None else after)):
            return values.popleft()
        if kind == "now":
            return round(self.now, 3)
        passed = (x for (of, call), x in self._samples.items() if of == kind and x and self._is_passed(call))
        return next((values.popleft() for values in passed), uuid4().hex)

    def _is_passed(self, call: int) -> bool:
        return call not in self.calls or self.calls[call].position <= self.boundary


def merged(*all_roles: Roles) -> Roles:
    return {role: max(each.get(role, 0) for each in all_roles) for roles in all_roles for role in roles}


def _holds(now: Any, then: Any) -> bool:
    """Whether all of `then` is still in `now`, which may have gained fields."""
    if isinstance(now, dict) and isinstance(then, dict):
        return all(key in now and _holds(now[key], each) for key, each in then.items())
    if isinstance(now, list) and isinstance(then, list):
        return len(now) == len(then) and all(map(_holds, now, then))
    return fingerprint(now) == fingerprint(then)
