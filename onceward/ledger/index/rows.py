"""What one run's facts add to the index. No I/O and no clock."""

from dataclasses import dataclass, field
from typing import Any, Literal

from onceward.base.serialization import clip, fingerprint
from onceward.definitions.messages import Usage
from onceward.ledger.facts import StoredFact
from onceward.ledger.index.words import DAY, normalize, words_of
from onceward.ledger.rows import RunRow, approval_id, call_id, split_call_id
from onceward.state import facts as f
from onceward.state.apply import apply
from onceward.state.describe import exit_code
from onceward.state.run import Call, State

Outcome = Literal[
    "waiting",
    "sending",
    "done",
    "undone",
    "exited",
    "failed",
    "unknown",
    "contradicted",
    "denied",
    "expired",
    "not_run",
]
FAILED = ("failed", "timed_out", "stuck")
"""The statuses of a run that call for a look."""

_LONGEST_RUN_WORDS = 2000


@dataclass(kw_only=True)
class EffectRow:
    """A write that was sent, or put before a person."""

    tenant: str
    at: float
    """When it was first sent, or else asked about."""
    run_id: str
    call: int
    root_id: str
    agent: str
    tool: str
    outcome: Outcome = "waiting"
    asked_by: str | None
    approved_by: str = ""
    """Each name between line breaks, which no name holds."""
    denied_by: str | None = None
    attempts: int = 0
    ended_at: float | None = None
    undoes: str | None = None
    undone_by: str | None = None
    args_seq: int = 0
    """The fact that holds its arguments and its title."""
    outcome_seq: int | None = None
    words: str = ""


@dataclass(kw_only=True)
class UsageRow:
    """What one run used on one day."""

    tenant: str
    day: int
    """Since the epoch, in UTC."""
    agent: str
    run_id: str
    root_id: str
    runs: int = 0
    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float = 0
    unpriced: int = 0
    decisions: int = 0
    waited: float = 0
    longest_wait: float = 0


@dataclass
class Progress:
    """All that is needed to go on from a fact. It is stored for a long run, so that none is read twice."""

    state: State = field(default_factory=State)
    names: str = ""
    """What the run is searched by, and its calls too."""
    words: str = ""
    failed: int = 0
    asked_at: dict[int, float] = field(default_factory=dict)
    """When each open request for approval was made, by its call."""


def writes_named(run: RunRow, fact: f.Fact) -> list[int]:
    """The calls of the run whose rows the fact may change although they have their result."""
    if isinstance(fact, f.WriteUndone) and fact.undone.run == run.id:
        return [split_call_id(fact.undone.write)[1]]
    return [fact.call] if isinstance(fact, f.OutcomeContradicted) else []


@dataclass
class RunRows:
    """A run's rows, which `add` takes from fact to fact."""

    run: RunRow
    progress: Progress = field(default_factory=Progress)
    effects: dict[int, EffectRow] = field(default_factory=dict)
    usage: dict[int, UsageRow] = field(default_factory=dict)
    requests: dict[int, dict[str, Any]] = field(default_factory=dict)
    """The searchable columns of the approvals' table, by request."""

    def add(self, entry: StoredFact) -> None:
        progress, fact, before = self.progress, entry.fact, self.progress.state
        progress.state = apply(before, fact)
        if isinstance(fact, f.RunStarted):
            key = None if self.run.origin_id else fact.key
            progress.names = words_of(key, fact.title)
            given = fact.input.preview if fact.input.blob else fact.input.value
            progress.words = words_of(key, fact.title, content=given)
        if entry.seq <= self.run.origin_seq:
            return  # What a fork inherits was done, and paid for, by its origin.
        self._add_usage(entry)
        self._add_request(entry, before)
        self._add_effects(entry, before)
        if isinstance(fact, f.ApprovalAnswered | f.MessageReceived):
            self._mention(fact.actor)

    def listed(self) -> dict[str, Any]:
        """The run's own row, without the totals of its tree."""
        run, state = self.run, self.progress.state
        return {
            "tenant": run.tenant,
            "created_at": run.created_at,
            "run_id": run.id,
            "root_id": run.root_id,
            "parent_id": run.parent_id,
            "agent": run.agent,
            "status": run.status,
            "waiting_for": run.waiting_for,
            "needs_person": run.needs_person,
            "updated_at": run.updated_at,
            "actor": state.actor,
            "head": run.head,
            "own_unresolved": sum(map(_is_unresolved, state.calls.values())) + state.contradictions,
            "own_failed": self.progress.failed,
            "words": f"{run.id} {words_of(run.agent, state.actor)} {self.progress.words}",
        }

    def _mention(self, name: str | None) -> None:
        words = self.progress.words
        if name and len(words) < _LONGEST_RUN_WORDS and (word := normalize(name)) not in words:
            self.progress.words = f"{words} {word}"

    def _day(self, at: float) -> UsageRow:
        run, day = self.run, int(at // DAY)
        if day not in self.usage:
            self.usage[day] = UsageRow(tenant=run.tenant, day=day, agent=run.agent, run_id=run.id, root_id=run.root_id)
        return self.usage[day]

    def _add_usage(self, entry: StoredFact) -> None:
        if entry.seq == self.run.origin_seq + 1:
            self._day(self.run.created_at).runs = 1
        used: Usage | None = getattr(entry.fact, "usage", None)
        if used is None or used == Usage():
            return
        # An erased run has only its total left.
        row = self._day(self.run.created_at if isinstance(entry.fact, f.RunErased) else entry.at)
        row.turns += used.turns
        row.input_tokens += used.input_tokens
        row.output_tokens += used.output_tokens
        row.dollars += used.dollars or 0
        row.unpriced += used.dollars is None

    def _add_request(self, entry: StoredFact, before: State) -> None:
        fact, progress, run = entry.fact, self.progress, self.run
        if isinstance(fact, f.ApprovalRequested):
            progress.asked_at[fact.call] = entry.at
            ids = f"{approval_id(run.id, fact.request)} {call_id(run.id, fact.call)} {run.id}"
            undone = fact.undoes and (fact.undoes.agent, fact.undoes.tool)
            self.requests[fact.request] = {
                "root_id": run.root_id,
                "agent": run.agent,
                "tool": name_of(fact.tool),
                "role": name_of(fact.rule.role),
                "gate": fingerprint(run.agent, fact.tool, fact.rule.model_dump(exclude_defaults=True), undone)[:16],
                "escalate_at": fact.escalate_at,
                "asked_by": _asker(progress.state, progress.state.calls[fact.call]),
                "words": f"{ids} {words_of(run.agent, fact.tool, fact.title, content=[fact.args, fact.preview])}",
                "run_words": f"{words_of(progress.state.actor)} {progress.names}",
            }
            self._mention(fact.title)
        elif isinstance(fact, f.CallSettled):
            progress.asked_at.pop(fact.call, None)
        elif isinstance(fact, f.ApprovalAnswered | f.ApprovalExpired) and fact.call in progress.asked_at:
            call = before.calls[fact.call]
            if call.open_request and not progress.state.calls[fact.call].open_request:
                ended_at = (call.until if isinstance(fact, f.ApprovalExpired) else fact.answered_at) or entry.at
                row, waited = self._day(ended_at), max(ended_at - progress.asked_at.pop(fact.call), 0)
                row.decisions, row.waited = row.decisions + 1, row.waited + waited
                row.longest_wait = max(row.longest_wait, waited)

    def _add_effects(self, entry: StoredFact, before: State) -> None:
        fact = entry.fact
        for number in writes_named(self.run, fact):
            if (row := self.effects.get(number)) and isinstance(fact, f.WriteUndone):
                row.outcome, row.undone_by = "undone", fact.undone.by
            elif row:
                self._settle(row, "contradicted", entry)
        if isinstance(fact, f.CallRequested):
            for asked in (each for each in fact.calls if each.undoes):
                self._describe(self._effect(self.progress.state.calls[asked.call], entry), asked, entry.seq)
        number = getattr(fact, "call", 0)
        call = self.progress.state.calls.get(number) or before.calls.get(number)
        if call is None or call.kind != "write":
            return
        if call.number not in self.effects and not isinstance(fact, f.ApprovalRequested | f.IntentRecorded):
            return
        row = self._effect(call, entry)
        match fact:
            case f.ApprovalRequested() if not row.attempts:
                row.approved_by = _names(fact.votes + fact.other_votes)
                self._describe(row, fact, entry.seq)
            case f.IntentRecorded():
                row.at, row.attempts = row.at if row.attempts else entry.at, call.attempts
                row.approved_by = _names(fact.approvers) or row.approved_by
                self._describe(row, fact, entry.seq)
                self._mention(fact.title)
            case f.ApprovalAnswered() if call.request and call.request.answer == "denied":
                row.denied_by = row.denied_by or fact.actor
                row.words += f" {normalize(fact.actor)}"
            case f.ApprovalAnswered() if call.request and not row.attempts:
                row.approved_by = _names(call.request.votes + call.request.other_votes)
                row.words += f" {normalize(fact.actor)}"
            case f.CallSettled():
                self._settle(row, "not_run" if fact.repeated else fact.status, entry)
            case f.DoubtCleared():
                self._settle(row, "done" if fact.happened else "failed", entry)
        if call.number in self.progress.state.calls and row.outcome != "contradicted":
            row.outcome = "unknown" if _is_unresolved(call) else "sending" if call.in_doubt else "waiting"

    def _effect(self, call: Call, entry: StoredFact) -> EffectRow:
        if call.number not in self.effects:
            run = self.run
            self.effects[call.number] = EffectRow(
                tenant=run.tenant,
                at=entry.at,
                run_id=run.id,
                call=call.number,
                root_id=run.root_id,
                agent=run.agent,
                tool=name_of(call.tool),
                asked_by=_asker(self.progress.state, call),
            )
        return self.effects[call.number]

    def _describe(self, row: EffectRow, fact: f.Asked | f.ApprovalRequested | f.IntentRecorded, seq: int) -> None:
        row.tool, row.args_seq, row.undoes = name_of(fact.tool), seq, fact.undoes.write if fact.undoes else None
        key = fact.key if isinstance(fact, f.IntentRecorded) else None
        people = (row.asked_by, *approvers_in(row.approved_by), row.denied_by)
        own = words_of(row.agent, fact.tool, fact.title, key, *people, content=fact.args)
        row.words = f"{call_id(row.run_id, row.call)} {own} {self.progress.names}"

    def _settle(self, row: EffectRow, outcome: Outcome, entry: StoredFact) -> None:
        if row.outcome == "contradicted":
            return  # It may have happened twice, however the next attempt ends.
        if outcome == "done" and exit_code(getattr(entry.fact, "result", None)):
            outcome = "exited"
        self.progress.failed += outcome in ("failed", "exited")
        row.outcome, row.outcome_seq = outcome, entry.seq
        row.ended_at = None if outcome == "unknown" else entry.at


def name_of(text: str) -> str:
    """A name that a model or a server chose, as any text column takes it."""
    return "".join(each if each.isprintable() else "?" for each in clip(text, 300))


def approvers_in(column: str) -> list[str]:
    return column.split("\n")[1:-1]


def _names(people: tuple[str, ...]) -> str:
    return "\n".join(["", *dict.fromkeys(people), ""]) if people else ""


def _is_unresolved(call: Call) -> bool:
    """Whether the write's outcome is unknown. One whose answer is simply still to come does not count."""
    return call.in_doubt and (call.reported or (bool(call.doubts) and call.hold != "callback"))


def _asker(state: State, call: Call) -> str | None:
    """Whoever asked for the undo, or else the person that the run acts for."""
    request = state.calls.get(call.undoes.request) if call.undoes else None
    return request.undo.askers[0] if request and request.undo and request.undo.askers else state.actor
