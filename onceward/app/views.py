"""The typed views of a run, a call, an approval, a timeline entry and a need, and what the other methods return.

Every front renders these. A view's `model_dump()` is its JSON, in `describe()` and in the API alike. A field marked
`exclude` is for Python only, and never leaves the server.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema

from onceward.base.serialization import plain
from onceward.base.units import count
from onceward.definitions.messages import ResultStatus, Usage
from onceward.ledger.approvals import RequestStatus
from onceward.ledger.index.rows import FAILED
from onceward.ledger.index.rows import Outcome as Outcome
from onceward.state.decide import Reason as Reason
from onceward.state.decide import Status as Status
from onceward.state.facts import Driver, Limits

Time = Annotated[
    datetime, PlainSerializer(plain, return_type=str), WithJsonSchema({"type": "string", "format": "date-time"})
]

_LAST_MOMENT = 2.5e11
"""In the year 9892. A timer may be set for later than `datetime` can hold."""

CallStatus = Literal[ResultStatus, "waiting"]
SentStatus = Literal["sending", "pending", "retrying", "unknown", "done", "failed", "undone"]
OutcomeStatus = Literal[
    "open",
    "working",
    "held",
    "asked_again",
    "unknown",
    "done",
    "exited",
    "undone",
    "failed",
    "denied",
    "expired",
    "not_run",
]
NeedKind = Literal["unknown", "question", "pending", "held", "budget", "stuck", "reconnect"]


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(min(seconds, _LAST_MOMENT), 3), UTC)


def optional_moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else moment(seconds)


class View(BaseModel):
    model_config = ConfigDict(
        defer_build=True, use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
    )


class CallView(View):
    """A call that has no result yet, or whose outcome is still unknown."""

    id: str
    title: str
    tool: str
    args: Any
    waiting_for: Reason | None
    reason: str | None
    """Why it waits; for `input`, the question."""
    until: Time | None
    in_doubt: bool
    """It was sent, and may have happened."""
    can_resend: bool
    """False after a message or a stop. `not_done` then sends nothing, and means the same as `failed`."""
    child: str | None
    """The id of the child run that it started."""
    connector: str | None
    """The connector that a person must connect."""
    attempts: int
    idempotency_key: str | None
    sender: str | None
    """Which worker may still send it, and until when. Meanwhile `not_done` and `failed` are recorded, but wait."""
    needs_worker_gone: bool
    """That worker's end cannot be seen from here, so a person must state it."""
    approval_id: str | None
    """The open request for its approval."""


class SentWrite(View):
    """A write that was sent, and how it has ended so far."""

    id: str
    run_id: str
    title: str
    tool: str
    args: dict[str, Any]
    sent_at: Time
    """Its latest attempt."""
    approvers: list[str]
    undoes: str | None
    """The id of the write that it undoes."""
    status: SentStatus
    """After "failed" and "retrying" it is known not to have happened."""
    exit_code: int | None
    """Its result's `exit_code`, unless that is 0."""
    detail: str | None
    """The start of its result, or what went wrong."""
    result: Any = Field(exclude=True)
    """Unless it is large."""

    @property
    def outcome(self) -> str:
        """The write's status in words."""
        if self.status == "done" and self.exit_code:
            return f"Exited with {self.exit_code}"
        words = {"sending": "Being sent", "pending": "Awaits its result", "retrying": "Not done yet"}
        return (words | {"unknown": "Outcome unknown"}).get(self.status, self.status.capitalize())


class CallOutcome(View):
    """How an outside caller's call stands."""

    id: str
    run_id: str
    status: CallStatus
    """Only "waiting" and "unknown" can still change."""
    value: Any
    error: str | None
    note: str | None
    repeated: bool
    """Another call had made this write; the value is its result."""
    undone: bool
    waiting_for: list[Reason]


class Need(View):
    """Something other than an approval that a person can do for a run."""

    kind: NeedKind
    title: str
    text: str
    """The reason, or the question."""
    run_id: str
    """Where to act: for a budget, the run whose limit was reached."""
    agent: str
    call: CallView | None
    connector: str | None
    limit: Literal["turns", "tokens", "dollars"] | None
    """The part of the budget that is used up."""
    actor: str | None = Field(exclude=True)
    """Whom the run acts for."""
    alert: dict[str, Any] | None = Field(exclude=True)
    """Its name in notifications. None if it may pass without a person, and so is not announced."""

    @property
    def id(self) -> str:
        """Each attempt has its own, so that an answer typed for one is never sent for the next."""
        if self.connector:
            return f"{self.kind}-{self.connector}"
        if self.call:
            options = ("-sender" if self.call.sender else "") + ("" if self.call.can_resend else "-last")
            return f"{self.kind}-{self.call.id}-{self.call.attempts}{options}"
        return f"{self.kind}-{self.run_id}"


class RunSummary(View):
    """A run as lists show it."""

    id: str
    title: str
    """One line for people: the agent's `title` of the input, or else the start of the input."""
    agent: str
    tenant: str
    key: str | None
    parent: str | None
    forked_from: str | None
    actor: str | None
    status: Status
    waiting_for: list[Reason]
    reason: str | None
    """Why it is stuck, over budget, stopped or failed."""
    hops: int
    usage: Usage
    """Descendants included."""
    limits: Limits
    created_at: Time
    erased_at: Time | None
    updated_at: Time
    root: str = Field(exclude=True)
    """The id of its first ancestor, or its own."""
    depth: int = Field(exclude=True)
    """How many ancestors it has."""
    input_preview: Any = Field(exclude=True)
    """The input, or the start of a large one."""
    ended: bool = Field(exclude=True)


class ListedRun(RunSummary):
    """A run in a list, with what went wrong in it and its descendants."""

    unresolved_writes: int
    """Those whose outcome is unknown, or was contradicted."""
    failed_writes: int
    failed_children: int
    """Descendants that failed, timed out or are stuck."""

    @property
    def troubles(self) -> list[str]:
        """The counts of unresolved writes, failed writes and failed children, in words."""
        return [
            f"{count(number, noun)} {what}"
            for number, noun, what in (
                (self.unresolved_writes, "write", "unresolved"),
                (self.failed_writes, "write", "failed"),
                (self.failed_children, "child run", "failed or stuck"),
            )
            if number
        ]

    @property
    def needs_a_look(self) -> bool:
        return bool(self.troubles) or self.status in FAILED


class RunView(RunSummary):
    """A run with its output, its open calls and what it needs."""

    output: Any
    """Whole, whatever its size. Null unless the run is completed."""
    wakes_at: Time | None
    open_calls: list[CallView]
    needs: list[Need]
    """Its own and its descendants'."""
    unresolved: list[str]
    """The ids of its own and its descendants' writes whose outcome is unknown."""
    sent: list[SentWrite]
    """The latest 20 writes of it and its descendants, newest first."""
    children: dict[Status, int]
    """How many of its child runs have each status."""
    deadline: Time | None
    contradictions: list[str]
    unread: list[str]
    """What has been accepted, and not yet read by a worker."""
    output_seq: int | None = Field(exclude=True)
    """The fact that holds the output, once it is recorded."""
    messages: int = Field(exclude=True)
    """How many it has been sent."""
    model_retry_at: Time | None = Field(exclude=True)
    started_by: str | None = Field(exclude=True)
    """Or, for a fork, who forked it. A fork that the app's own code made still acts for `actor`."""
    driver: Driver = Field(exclude=True)
    takes_message: bool = Field(exclude=True)
    """A model or a workflow would read one."""
    cancellable: bool = Field(exclude=True)
    """A cancel would stop something."""
    stopping: bool = Field(exclude=True)
    """It has been stopped or has ended, though it may still be cleaning up or undoing."""


@dataclass(frozen=True)
class Vote:
    """What one person said to a request for approval."""

    actor: str
    approved: bool
    reason: str | None
    args: dict[str, Any] | None
    """All the arguments, if they edited any."""


class ApprovalView(View):
    """One question: may this call run with exactly these arguments?"""

    id: str
    title: str
    """One line for people: the tool's `title` of the arguments, or else its name and first values."""
    run_id: str
    call_id: str
    agent: str
    tenant: str
    tool: str
    args: dict[str, Any]
    preview: Any
    amount: str | None
    """What the preview says is at stake, as a decimal number in `currency`."""
    currency: str
    document: Any
    """The preview's readable version of the document that it is about."""
    required: list[str]
    """The fields that must have a value, named as in "bill.total"."""
    problems: dict[str, str]
    """Why it cannot be approved without an edit, by field. The name "" is for the whole."""
    role: str
    quorum: int
    status: RequestStatus
    approved_by: list[str]
    denied_by: str | None
    why_again: str | None
    """Why an earlier approval of this call was not enough."""
    repeats: str | None
    """The id of the call that has already made this very write."""
    undoes: str | None
    """The id of the write that the call undoes."""
    unconfirmed_edit: bool
    """It was answered with an edit but no `confirm`. If the edit changes the preview, the call is asked anew."""
    escalate_to: str | None
    """The role that may decide it too, once it is escalated."""
    escalated: bool
    """It went unanswered for long enough that `escalate_to` may decide it."""
    created_at: Time
    expires_at: Time | None
    heading: str = Field(exclude=True)
    """Its tool's own title, or else that tool's name: for where the arguments follow anyway."""
    answers: list[Vote] = Field(exclude=True)
    """In the order given. Votes carried over from an earlier request are only in `approved_by`."""
    open_to_anyone: bool = Field(exclude=True)
    """No rule gates the call. It is asked only because it repeats another."""

    @property
    def requirement(self) -> str:
        """Who must agree, in words."""
        if self.open_to_anyone:
            return "Any person may answer"
        also = f" or, since it was escalated, {self.escalate_to}" if self.escalated else ""
        return f"Needs {self.quorum} of {self.role}{also}"


class ApprovalOutcome(View):
    """What has become of the call that a request was about. An approval alone does not say that it was carried out."""

    id: str
    """The request's."""
    title: str
    """Of the call as it was sent, which an edit may have changed."""
    status: OutcomeStatus
    """Only "working" goes on by itself. "open", "held" and "unknown" wait for someone."""
    text: str
    """The status in a sentence."""
    cause: str | None
    value: Any
    """The call's result."""
    later_failure: str | None
    """The call is done, but the last write that its run then made without asking is not: which, and why."""
    next_request: str | None
    """The request that asks again, or else a later one that its run now waits on."""
    run_status: Status


class TimelineEntry(View):
    """One fact of a run."""

    seq: int
    hop: int
    at: Time
    """For a person's act, when it was acknowledged, which may be before the facts that are numbered ahead of it."""
    kind: str
    text: str
    """One line for a person; empty for bookkeeping. It may quote a model or a tool."""
    data: dict[str, Any]
    long_text: str = Field(exclude=True)
    """`text`, cut at ten times the length."""
    run_id: str = Field(exclude=True)
    inherited_from: str | None = Field(exclude=True)
    """The run in which it happened, if that is the origin of this fork."""
    recorded_at: float = Field(exclude=True)
    """The same for all the facts of one commit."""
    hash: str | None = Field(exclude=True)
    """None until a worker has recorded it."""
    actor: str | None = Field(None, exclude=True)
    call: int | None = Field(None, exclude=True)
    """The number of the call that it is about. `tool` and `args` are that call's, as they then stood."""
    call_id: str | None = Field(None, exclude=True)
    tool: str | None = Field(None, exclude=True)
    args: Any = Field(None, exclude=True)
    title: str | None = Field(None, exclude=True)
    approval_id: str | None = Field(None, exclude=True)
    decision: str | None = Field(None, exclude=True)
    reason: str | None = Field(None, exclude=True)
    policy: list[dict[str, Any]] | None = Field(None, exclude=True)
    approvers: list[str] | None = Field(None, exclude=True)
    idempotency_key: str | None = Field(None, exclude=True)
    exit_code: int | None = Field(None, exclude=True)

    @property
    def is_act(self) -> bool:
        """Whether the fact came from outside the run, through the inbox."""
        return bool(self.data.get("accepted_at") or self.data.get("answered_at"))

    def public(self) -> "TimelineEntry":
        """A copy without a provider's own blocks, and without the seed of the idempotency keys."""
        data = {name: value for name, value in self.data.items() if name not in ("raw", "nonce")}
        return self.model_copy(update={"data": data})


@dataclass(frozen=True)
class Write:
    """A write that was dispatched."""

    id: str
    tool: str
    args: dict[str, Any]
    outcome: Literal["done", "unknown", "undone"]
    title: str = field(default="", compare=False)


class UndoAttempt(View):
    """The latest call to undo a write."""

    id: str
    outcome: Outcome
    asked_by: str | None


class EffectView(View):
    """A write that was sent, or put before a person."""

    id: str
    """The call's."""
    run_id: str
    agent: str
    tenant: str
    tool: str
    title: str
    args: dict[str, Any]
    """As they were sent, or else last asked about."""
    at: Time
    """When it was first sent, or else asked about."""
    asked_by: str | None
    """The person that its run acts for, or who asked for the undo."""
    approved_by: list[str]
    denied_by: str | None
    outcome: Outcome
    reason: str | None
    """Why it is not done."""
    ended_at: Time | None
    attempts: int
    idempotency_key: str | None
    undoes: str | None
    """The id of the write that it undoes."""
    undo: UndoAttempt | None
    can_undo: bool
    """It stands, and its tool has an undo."""


class UsageTotal(View):
    """What was used on one day, by one agent, or in one tenant."""

    name: str
    """The day in UTC, the agent or the tenant."""
    runs: int
    """Those that started, children included."""
    turns: int
    input_tokens: int
    output_tokens: int
    dollars: float
    """Of the model calls whose price is known."""
    unpriced: int
    """How many have no known price."""
    decisions: int
    """Requests for approval that were approved, were denied or expired."""
    mean_wait: float | None
    """How many seconds those had been open."""
    longest_wait: float | None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class UsageReport(View):
    """Each model call counts on the day that it answered, and each wait on the day that it ended."""

    since: str
    until: str
    """The first and the last day, in UTC."""
    total: UsageTotal
    by_day: list[UsageTotal]
    """Without the days on which nothing happened."""
    by_agent: list[UsageTotal]
    by_tenant: list[UsageTotal]


class Edit(View):
    """Changed arguments, and what they would do. Nothing has been recorded."""

    args: dict[str, Any]
    """All of them."""
    preview: Any
    title: str = ""
    digest: str
    """To approve exactly this, give it as `confirm`, with `args`."""


class UploadUrl(View):
    url: str
    headers: dict[str, str]
    """To send with the PUT. Send no token."""
    expires_in: int
    """Seconds."""


@dataclass(frozen=True)
class Fault:
    run_id: str
    text: str


@dataclass(frozen=True)
class Verification:
    runs: int
    facts: int
    faults: list[Fault]
    warnings: list[Fault]
    """Contradicted outcomes: the ledger is sound, but the target needs a look."""


@dataclass(frozen=True)
class Migration:
    before: str | None
    """The schema's version as it was found. None for an empty database."""
    version: str


@dataclass(frozen=True)
class Pause:
    """It covers the writes that match every part that is not None."""

    tenant: str | None
    agent: str | None
    tool: str | None
    run: str | None
    restored: bool
    """It holds nothing itself: each write is first treated as one that may have been sent already."""
    actor: str | None
    reason: str | None
    since: datetime

    @property
    def covers(self) -> str:
        """The pause's scope in words."""
        parts = (("of", self.tool), ("by", self.agent), ("in", self.run), ("for the tenant", self.tenant))
        return " ".join(["every write", *(f"{word} {name}" for word, name in parts if name)])


@dataclass(frozen=True)
class Erasure:
    runs: list[str]
    """Empty if it was erased before."""
    blobs: int
    blobs_left: int
    """Nothing names them, but a run at work may be about to. A `prune` a day from now deletes them."""


@dataclass(frozen=True)
class Pruning:
    """How many of each went, or would."""

    runs: int
    kept: int
    """Old enough, but with a write in doubt, or a child or a fork that is not."""
    blobs: int | None
    """None for a dry run."""
    grant_events: int
    handshakes: int
    tokens: int
