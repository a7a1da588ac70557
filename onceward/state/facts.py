"""Everything that can be true of a run.

Facts are stored for good and without their defaults: add a field with a default, and never change either.
"""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from onceward.definitions.agent import Stop as Stop
from onceward.definitions.messages import ResultStatus, Usage
from onceward.definitions.titles import default_call_title, default_run_title

Ending = Literal["completed", "failed", "cancelled", "timed_out"]
CallKind = Literal["read", "ordered", "write", "child", "undo"]
EffectClass = Literal["keyed", "reconciled", "transactional", "manual"]
Hold = Literal[
    "approval",
    "backoff",
    "blocked",
    "unknown_outcome",
    "sender",
    "callback",
    "input",
    "sleep",
    "timer",
    "signal",
    "child",
    "reconnect",
    "resume",
]
Source = Literal["tool", "lookup", "person", "callback"]
Driver = Literal["model", "workflow", "call"]
"""What asks for a run's calls: an agent's model, a workflow's code, or an outside caller, once."""

KINDS: dict[str, type["Fact"]] = {}


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Fact(Part):
    kind: ClassVar[str]
    version: ClassVar[int] = 1

    def __init_subclass__(cls, *, kind: str) -> None:
        super().__init_subclass__()
        cls.kind = kind
        KINDS[kind] = cls


class Act(Part):
    """A fact that can come from outside, through the run's inbox."""

    accepted_at: float | None = None
    """When it was acknowledged. The fact's own time is when a worker read it, which may be much later."""


class Content(Part):
    """A value of any size: small ones inline, large ones as a blob and a preview.

    A write's large result is inline too, beside its preview, if the blob store was away.
    """

    value: Any = None
    blob: str | None = None
    size: int = 0
    preview: str = ""


class Saved(Part):
    """The workspace after a call that changed it."""

    manifest: str
    paths: tuple[str, ...] = ()
    """The first few that changed."""


class Attached(Part):
    """A file that comes with a task, a message or a result."""

    path: str
    size: int
    digest: str
    page: int = 1
    """Of a PDF, the first to show."""


class Shown(Part):
    """A file as models are given it. It is made once and stored, since signed reasoning depends on its very bytes."""

    path: str
    note: str
    of: int = 0
    """The fact that it came with."""
    media_type: str | None = None
    blob: str | None = None
    size: int = 0
    pictures: int = 0
    """A page counts as one. This, `size` and `tokens` include the `pages`."""
    tokens: int = 0
    pages: tuple["Shown", ...] = ()


class Limits(Part):
    turns: int | None = None
    tokens: int | None = None
    dollars: float | None = None


class Parent(Part):
    run: str
    call: int


class Undone(Part):
    """The write that a call undoes."""

    run: str
    write: str
    by: str
    """The ids of the write's run, of the write, and of the call that undoes it."""
    own: bool = False
    """Both are of one run."""
    request: int = 0
    """The request to undo that asked for the call. With none, the tool was called directly, and the rest is empty."""
    agent: str = ""
    tool: str = ""
    summary: str = ""
    """The start of the write's arguments."""
    at: float = 0


# The run


class RunStarted(Fact, kind="run.started"):
    agent: str
    input: Content
    actor: str | None = None
    forkers: tuple[str, ...] = ()
    steerers: tuple[str, ...] = ()
    key: str | None = None
    limits: Limits = Limits()
    deadline_at: float | None = None
    workspace: str | None = None
    parent: Parent | None = None
    max_children: int = 10
    depth_left: int = 5
    driver: Driver = "model"
    attached: tuple[Attached, ...] = ()
    """Those files of its workspace that a child is to be shown. Any other run is shown all that it starts with."""
    undo_on: tuple[Stop, ...] = ()
    title: str | None = None
    """As its definition gave it. `shown_title` has the default too."""
    priority: int = 0

    @property
    def shown_title(self) -> str:
        given = self.input.preview if self.input.blob else self.input.value
        if self.driver == "call" and isinstance(given, dict):
            return self.title or default_call_title(given["tool"], given["args"])
        return self.title or default_run_title(self.agent, given)


class RunForked(Fact, kind="run.forked"):
    """A fork's first own fact. Those before it are the origin's."""

    origin: str
    hop: int
    actor: str | None = None
    model: str | None = None
    limits: Limits = Limits()
    deadline_at: float | None = None
    writes: tuple[str, ...] = ()
    """What the origin sent after that hop."""


class BudgetReached(Fact, kind="budget.reached"):
    run: str
    """Whose budget: this run's or an ancestor's."""
    of: Literal["turns", "tokens", "dollars"]
    reason: str


class BudgetRaised(Fact, Act, kind="budget.raised"):
    limits: Limits = Limits()
    """The new totals. With none, an ancestor's budget was raised."""
    actor: str | None = None


class RunStuck(Fact, kind="run.stuck"):
    reason: str


class RunRetried(Fact, Act, kind="run.retried"):
    actor: str | None = None


class StopRequested(Fact, Act, kind="run.stop_requested"):
    status: Stop
    actor: str | None = None
    reason: str | None = None


class RunEnded(Fact, kind="run.ended"):
    status: Ending


class RunErased(Fact, kind="run.erased"):
    """An erased run's only fact."""

    status: Ending
    usage: Usage = Usage()
    children: int = 0
    facts: int
    head: str
    """The hash of the last of the facts that it replaces, to hold an earlier export against."""
    actor: str | None = None
    reason: str | None = None


class MessageReceived(Fact, Act, kind="message.received"):
    text: Content
    actor: str | None = None
    forwarded: bool = False
    """It was sent to an ancestor."""
    turns: int | None = None
    """If it reopens the run: the new limit on turns, which start afresh."""
    deadline_at: float | None = None
    """And the new deadline."""
    attached: tuple[Attached, ...] = ()
    """They join the workspace."""


class SignalReceived(Fact, Act, kind="signal.received"):
    """Kept until a call that waits for its name takes it."""

    name: str
    value: Content
    actor: str | None = None


# The model


class Offered(Part):
    name: str
    description: str
    parameters: dict[str, Any]


class WindowOpened(Fact, kind="window.opened"):
    """Freezes the system prompt and the tools that the model sees from here on."""

    system: str = ""
    tools: tuple[Offered, ...] = ()
    limit: int = 0
    """In tokens; past it the window is compacted."""
    opening: str | None = None
    """After a compaction, the one message that replaces all before it."""
    suggestions: str | None = None
    """The catalog's best matches for the task."""
    steers: tuple[str, ...] = ()
    steers_dropped: int = 0
    writes: tuple[str, ...] = ()
    writes_dropped: int = 0
    usage: Usage = Usage()
    shown: tuple[Shown, ...] = ()
    """The files that go with `opening`."""


class FilesShown(Fact, kind="files.shown"):
    """The files that have come since the last reply, made ready just before a language model is asked."""

    shown: tuple[Shown, ...]
    workspace: str | None = None
    """The same files under one manifest, if messages had added to it."""


class FilesRefused(Fact, kind="files.refused"):
    """A model answered only without the pictures of these messages. It gets notes in their place from here on."""

    model: str
    messages: tuple[int, ...]
    """Their places in the window's conversation."""
    error: str


class Asked(Part):
    call: int
    id: str
    """The model's own name for it. Empty if code asked."""
    tool: str
    args: Any
    kind: CallKind = "read"
    via: str | None = None
    """The tool through which the model called this one."""
    repeats: str | None = None
    """The id of the call that, as its caller knows, has already made this write."""
    connectors: tuple[str, ...] = ()
    after: int = 0
    """In a workflow, the write or wait that led to it. That tells apart two reads with the same arguments."""
    cleanup: bool = False
    """A workflow asked for it once it had been told of its run's stop."""
    actor: str | None = None
    """Who asked, if this is a person's request to undo."""
    files: tuple[str, ...] = ()
    """The paths that a workflow has its child shown."""
    undoes: Undone | None = None
    title: str | None = None
    """As its definition gave it. `shown_title` has the default too."""

    @property
    def shown_title(self) -> str:
        return self.title or default_call_title(self.tool, self.args)


class ModelReplied(Fact, kind="model.replied"):
    model: str
    text: str = ""
    calls: tuple[Asked, ...] = ()
    nonce: str = ""
    """Random; the calls' idempotency keys derive from it."""
    output: Content | None = None
    correction: str | None = None
    """Why this reply cannot end the run, for the model to read."""
    state: Any = None
    raw: Any = None
    usage: Usage = Usage()

    def asked(self, call: int) -> Asked:
        return self.calls[call - self.calls[0].call]


class CallRequested(Fact, kind="call.requested"):
    """Calls that code has asked for, with no model."""

    calls: tuple[Asked, ...]
    nonce: str
    """Random; the calls' idempotency keys derive from it."""

    def asked(self, call: int) -> Asked:
        return self.calls[call - self.calls[0].call]


class Sampled(Part):
    """A value that a workflow could not compute again: the time, a new id, or how many messages have come."""

    kind: Literal["now", "uuid", "messages"]
    after: int = 0
    value: Any


class WorkflowAdvanced(CallRequested, kind="workflow.advanced"):
    """A workflow's code has run until it must wait, or to its end."""

    sampled: tuple[Sampled, ...] = ()
    withdrawn: tuple[int, ...] = ()
    """Calls that it no longer waits for. One that it gave up on at once is in `calls` too, for a replay to find."""
    finished: bool = False
    output: Content | None = None
    note: str | None = None


CallsAsked = ModelReplied | CallRequested


class ModelFailed(Fact, kind="model.failed"):
    error: str
    retry_at: float | None = None
    overflow: bool = False
    fell_back: bool = False
    """Another model answered instead."""
    notice: str | None = None
    """What the model is told of a reply that was discarded."""
    usage: Usage = Usage()


class TimerFired(Fact, kind="timer.fired"):
    call: int | None = None
    """None for the model's own back-off."""


# Approvals


class Rule(Part):
    """An approval policy as it stood at one moment."""

    role: str
    quorum: int = 1
    allow_self: bool = False
    on_expiry: Literal["deny", "cancel"] = "deny"
    escalate_to: str | None = None
    allow_steerers: bool = False
    anyone: bool = False
    """No role is needed. Only the question whether to repeat an ungated write has such a rule."""


class PreviewDetails(Part):
    """What a `Preview` holds beside what it shows."""

    amount: str | None = None
    currency: str = ""
    document: Any = None
    required: tuple[str, ...] = ()
    problems: dict[str, str] = {}
    """Those that it gave, and each required field that is empty."""


class ApprovalRequested(Fact, kind="approval.requested"):
    call: int
    request: int
    tool: str
    args: dict[str, Any]
    revision: str = ""
    preview: Any = None
    details: PreviewDetails = PreviewDetails()
    rule: Rule
    expires_at: float | None = None
    remind_at: float | None = None
    escalate_at: float | None = None
    votes: tuple[str, ...] = ()
    """Earlier votes for these very arguments that count under this rule."""
    other_votes: tuple[str, ...] = ()
    """Those that count only under the call's other rules."""
    why_again: str | None = None
    repeats: str | None = None
    """The id of the call that has already made this very write. To approve is to have it made again."""
    undoes: Undone | None = None
    title: str | None = None

    @property
    def shown_title(self) -> str:
        return self.title or default_call_title(self.tool, self.args)


class ApprovalAnswered(Fact, kind="approval.answered"):
    call: int
    request: int
    actor: str
    approved: bool
    reason: str | None = None
    args: dict[str, Any] | None = None
    """The arguments as the reviewer edited them."""
    previewed: bool = False
    """The reviewer confirmed `preview`, which is that of the edited arguments."""
    preview: Any = None
    answered_at: float | None = None
    """As an act's `accepted_at`, under the name that format 1 gave it."""


class ApprovalExpired(Fact, kind="approval.expired"):
    call: int
    request: int


# Calls


class CallReclassified(Fact, kind="call.reclassified"):
    """A deploy changed what kind of tool this is after the model asked for it."""

    call: int
    to: CallKind


class Sender(Part):
    """Who makes one attempt at a write, so that others can tell when it can no longer send."""

    id: str
    process: str
    host: str
    until: float | None = None
    """When its watchdog will have ended the process, unless that is put off."""


class IntentRecorded(Fact, kind="call.intent"):
    """Committed before every send of a write. From here until an outcome is recorded, it may have happened."""

    call: int
    tool: str
    args: dict[str, Any]
    key: str
    effect: EffectClass
    window: float = 0
    """Seconds: how long the target keeps keys, or how long it takes to settle."""
    first_sent_at: float
    claims: tuple[str, ...] = ()
    """What this write occupies, so that no other call repeats it."""
    rules: tuple[Rule, ...] = ()
    approvers: tuple[str, ...] = ()
    sender: Sender | None = None
    forgotten: Literal["same_key", "any_key"] | None = None
    """Nothing was sent now. It stands for a send that a restored ledger may have forgotten, and under which key."""
    undoes: Undone | None = None
    title: str | None = None

    @property
    def shown_title(self) -> str:
        return self.title or default_call_title(self.tool, self.args)


class AttemptFailed(Fact, kind="call.attempt_failed"):
    """The attempt did nothing, and will be repeated."""

    call: int
    error: str
    retry_at: float


class AttemptLost(Fact, kind="call.attempt_lost"):
    """Nobody knows whether the attempt took effect."""

    call: int
    error: str
    quiet_at: float
    """From when nothing more is expected to be sent; `settle` counts from here."""
    crashed: bool = False
    retry_at: float | None = None
    running: bool = False
    """Its tool has not been seen to return, so it may yet send."""


class SenderStopped(Fact, Act, kind="call.sender_stopped"):
    """An attempt that was lost can no longer send: it has returned, its process is dead, or a person says so."""

    call: int
    attempt: int
    at: float
    stated: bool = False
    """There is no proof, only the word of `actor`."""
    actor: str | None = None
    note: str | None = None


class LookupFailed(Fact, kind="call.lookup_failed"):
    call: int
    error: str
    retry_at: float


class CallHeld(Fact, kind="call.held"):
    call: int
    hold: Hold
    reason: str
    connector: str | None = None
    until: float | None = None
    still: bool = False
    """It was held so before, and this is only another look."""
    behind: int | None = None
    """The call of the same run whose outcome it waits for."""


class ConnectorsRefreshed(Fact, kind="connectors.refreshed"):
    connectors: tuple[str, ...] = ()


class Reconnected(Fact, Act, kind="connector.reconnected"):
    connector: str
    actor: str | None = None


class PauseLifted(Fact, Act, kind="pause.lifted"):
    actor: str | None = None


class CallPending(Fact, kind="call.pending"):
    """The tool has returned, and its result is to come."""

    call: int
    hold: Literal["callback", "input", "sleep", "timer", "signal"]
    note: str = ""
    """For a signal, its name."""
    until: float | None = None
    files: Saved | None = None


class ChildStarted(Fact, kind="child.started"):
    call: int
    run: str


class ChildPaused(Fact, kind="child.paused"):
    """It waits for a person, and so gives up its place among the children that may work at once."""

    call: int


class ChildEnded(Fact, kind="child.ended"):
    call: int
    status: Ending
    output: Content | None = None
    reason: str | None = None
    in_doubt: bool = False
    undone: bool = False
    """It undid those of its writes that have an undo."""
    steerers: tuple[str, ...] = ()


class OutcomeReported(Fact, Act, kind="call.outcome_reported"):
    """Somebody says whether a write happened. What follows from that is recorded next."""

    call: int
    source: Source
    happened: bool
    attempt: int | None = None
    """The one attempt that a tool speaks for. Any other source speaks for all so far."""
    actor: str | None = None
    note: str | None = None
    result: Content | None = None
    give_up: bool = False
    """It did not happen and is not to be sent again."""
    early: bool = False
    """It settles nothing yet: a result for a call that is not pending, or a "no" while an attempt can still send."""


class CallSettled(Fact, kind="call.settled"):
    """The call's one result, as the model is told it."""

    call: int
    status: ResultStatus
    result: Content | None = None
    error: str | None = None
    note: str | None = None
    repeated: bool = False
    done_by: str | None = None
    """For a repeat, the id of the call that made the write."""
    files: Saved | None = None
    signal: int | None = None
    """The place of the signal that it has taken."""
    attached: tuple[Attached, ...] = ()


class DoubtCleared(Fact, kind="call.doubt_cleared"):
    """The truth about a call that the model was told is unknown."""

    call: int
    tool: str
    happened: bool
    result: Content | None = None


class UndoRequested(Fact, Act, kind="undo.requested"):
    write: str | None = None
    """A call id. With none, all the writes of the run and its descendants that have an undo."""
    actor: str | None = None
    reason: str | None = None
    declared: bool = False
    """Nobody asked: it follows from the run's stop."""


class WriteUndone(Fact, kind="call.undone"):
    """Recorded in the run that undid the write, and in the one that made it."""

    undone: Undone


class OutcomeContradicted(Fact, kind="call.contradicted"):
    """A tool's late answer disagrees with what a person or a look-up said. The effect may have happened twice."""

    call: int
    text: str
    happened: bool
    result: Content | None = None
