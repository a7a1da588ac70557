"""What a run's facts add up to. It is the checkpoint, so it stays small and never holds the conversation."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from onceward.base.serialization import as_json
from onceward.definitions.messages import Usage
from onceward.state import facts as f
from onceward.state.facts import BudgetReached, CallKind, Ending, Hold, Limits, OutcomeReported, Parent, Rule, Source

Verdict = Literal["open", "approved", "denied", "expired"]


CHARACTERS_PER_TOKEN = 3
"""Low on purpose: JSON and numbers are dense, and compacting early is cheaper than overflowing."""
_FRAMING = 60

# The least that any provider takes in one request, since a run may change models. Bedrock's is 20 MB, after base64.
MAX_PICTURES = 100
MAX_SHOWN_BYTES = 12_000_000

# `dataclasses.replace`, at a tenth of its cost. A hop makes several copies.
if TYPE_CHECKING:
    from dataclasses import replace as replace  # So that the field names are checked.
else:

    def replace(value: Any, /, **changes: Any) -> Any:
        copy = object.__new__(type(value))
        vars(copy).update(vars(value), **changes)
        return copy


@dataclass(frozen=True)
class ApprovalState:
    """The latest request for approval of a call."""

    number: int
    seq: int
    args_seq: int
    """The fact that holds the arguments which the votes are for: the request, or an edit."""
    rule: Rule
    votes: tuple[str, ...] = ()
    other_votes: tuple[str, ...] = ()
    answer: Verdict = "open"
    denial: str | None = None


@dataclass(frozen=True)
class UndoState:
    """How far a request to undo has come."""

    only: str | None = None
    askers: tuple[str, ...] = ()
    until: float | None = None
    """The time of the last write whose undo it asked for."""
    count: int = 0


@dataclass(frozen=True)
class Call:
    """A call without a result, or one whose result was "unknown" and still is."""

    number: int
    tool: str
    kind: CallKind
    args_seq: int
    """The fact that holds its present arguments."""
    reply_seq: int
    """The fact that asked for it."""
    digest: str
    """Of the tool and arguments as asked."""
    connectors: tuple[str, ...] = ()
    hold: Hold | None = None
    until: float | None = None
    """When the hold ends by itself."""
    request: ApprovalState | None = None
    editor: str | None = None
    intent_seq: int | None = None
    sending: bool = False
    attempts: int = 0
    doubts: tuple[int, ...] = ()
    """The attempts whose outcome nobody knows."""
    senders: dict[int, int] = field(default_factory=dict)
    """The attempts in doubt that may still be running, each with its intent's sequence number."""
    handed_off: bool = False
    """Its tool has said that the result is to come."""
    early: OutcomeReported | None = None
    """An answer that came too soon to settle it."""
    quiet_at: float = 0
    """The last moment at which a lost attempt is known to have been able to send."""
    failures: int = 0
    crashes: int = 0
    lookups: int = 0
    why: str | None = None
    """What went wrong with the last attempt."""
    held_because: str | None = None
    awaits: str | None = None
    """The connector that a person must connect, or the name of a signal."""
    behind: int | None = None
    """The call whose outcome it waits for."""
    child: str | None = None
    paused: bool = False
    void: str | None = None
    """Why it is not to be sent, once it is known not to have happened."""
    stopped: bool = False
    """It was open when the run was stopped. Calls that clean up after the stop are not."""
    reported: bool = False
    """The caller was told "unknown", and the real outcome is still to be recorded."""
    transactional: bool = False
    """Its last attempt was transactional, so the user's database knows the outcome."""
    undo: UndoState | None = None
    """Set if the call is a request to undo."""
    undoes: f.Undone | None = None

    @property
    def is_undoing(self) -> bool:
        """A request to undo, or a write that one asked for. It outlasts a message, a stop and its run's end."""
        return bool(self.undo or (self.undoes and self.undoes.request))

    @property
    def open_request(self) -> ApprovalState | None:
        return self.request if self.hold == "approval" else None

    @property
    def in_doubt(self) -> bool:
        return self.sending or bool(self.doubts)

    @property
    def can_resend(self) -> bool:
        """Whether it may be sent again if it proves not to have happened. A message or a stop rules that out."""
        return not (self.void or self.reported)


@dataclass(frozen=True)
class ReportedOutcome:
    """What a person or a look-up said of a call, kept to catch a late answer that disagrees."""

    call: int
    tool: str
    attempts: int
    happened: bool
    source: Source


@dataclass(frozen=True)
class KeptSignal:
    name: str
    actor: str | None = None


@dataclass(frozen=True)
class Window:
    seq: int = 0
    fold_from: int = 1
    """The first fact that the conversation needs."""
    limit: int = 0
    tokens: int = 0
    """The provider's count at the last reply, plus an estimate of what came after."""
    replies: int = 0
    overflows: int = 0
    """How often in a row the provider has said that the request is too long."""
    overflowed: bool = False
    ceiling: int | None = None
    """A limit learned from overflows, for when the model's window is smaller than it was said to be."""
    pictures: int = 0
    shown_bytes: int = 0

    @property
    def is_full(self) -> bool:
        too_many_files = self.pictures > MAX_PICTURES or self.shown_bytes > MAX_SHOWN_BYTES
        return self.overflowed or too_many_files or (self.replies > 0 and self.tokens > self.limit)


@dataclass(frozen=True)
class State:
    seq: int = 0
    actor: str | None = None
    """Who started it, or forked it last. It acts for that person."""
    forkers: tuple[str, ...] = ()
    """Other requesters: whoever shaped the history that a fork has inherited, or handed in a pending result."""
    steerers: tuple[str, ...] = ()
    """Whoever has since sent a message or answered a question, in this run or in a child that has ended."""
    parent: Parent | None = None
    workspace: str | None = None
    """The digest of its files' manifest."""
    limits: Limits = field(default_factory=Limits)
    over_budget: BudgetReached | None = None
    deadline_at: float | None = None
    max_children: int = 10
    depth_left: int = 5
    priority: int = 0
    usage: Usage = field(default_factory=Usage)

    calls: dict[int, Call] = field(default_factory=dict)
    calls_made: int = 0
    requests_made: int = 0
    children_started: int = 0
    doubt_below: bool = False
    """A child ended, or was stopped, while one of its writes may have been in doubt."""
    failing: dict[str, int] = field(default_factory=dict)
    """How often each of the latest failed calls has failed, by digest."""
    verdicts: tuple[ReportedOutcome, ...] = ()
    contradictions: int = 0
    resumed: bool = False
    """It has waited since its connectors were last refreshed."""
    signals: dict[int, KeptSignal] = field(default_factory=dict)
    """The signals that no call has taken yet, by sequence number."""

    driver: f.Driver = "model"
    workflow: Literal["due", "waiting"] | None = None
    """Whether a workflow's code has new facts to act on. None once it has finished, and in any other run."""

    model: str | None = None
    """A fork's own model."""
    window: Window = field(default_factory=Window)
    reply_seq: int = 0
    """The model's last reply, or whichever fact holds the run's output."""
    replies: int = 0
    messages: int = 0
    messages_seen: int = 0
    answered: bool = False
    """The last reply was a valid final answer."""
    corrections: int = 0
    model_failures: int = 0
    model_retry_at: float | None = None

    undo_on: tuple[f.Stop, ...] = ()
    undo_at_stop: Literal["asked", "done"] | None = None

    stuck: str | None = None
    stopping: Ending | None = None
    ended: Ending | None = None
    reason: str | None = None
    """Why the run was stopped or failed."""

    def barred_by(self, rule: Rule) -> frozenset[str]:
        """Whoever asked for its calls, and so may not approve them."""
        # The rule was written for the agent's own model. A fork's may follow a message wherever it leads.
        steerers = () if rule.allow_steerers and self.model is None else self.steerers
        requesters = (self.actor, *self.forkers, *steerers, *self.undo_askers)
        return frozenset(() if rule.allow_self else filter(None, requesters))

    @property
    def undo_askers(self) -> list[str]:
        return [actor for call in self.calls.values() if call.undo for actor in call.undo.askers]

    @property
    def undoing(self) -> bool:
        return any(call.is_undoing and not call.reported for call in self.calls.values())

    @property
    def open_calls(self) -> list[Call]:
        """The calls that have no result yet."""
        return [call for call in self.calls.values() if not call.reported]

    def with_call(self, number: int, **changes: Any) -> "State":
        return replace(self, calls={**self.calls, number: replace(self.calls[number], **changes)})

    def without_call(self, number: int) -> "State":
        """Drop a call, and unblock the calls that waited for its outcome."""
        calls = {
            key: replace(call, hold=None, behind=None) if call.behind == number and call.hold == "blocked" else call
            for key, call in self.calls.items()
            if key != number
        }
        return replace(self, calls=calls)


def filled(window: Window, fact: f.Fact, seq: int, reply_seq: int) -> Window:
    match fact:
        case f.WindowOpened():
            size = _tokens(
                len(fact.system)
                + len(fact.suggestions or "")
                + sum(len(as_json(each.model_dump())) for each in fact.tools)
            )
            if fact.opening is None:
                return replace(window, seq=seq, limit=fact.limit, tokens=window.tokens + size)
            size += _tokens(len(fact.opening))
            new = Window(seq, reply_seq or 1, fact.limit, size, overflows=window.overflows, ceiling=window.ceiling)
            return _showing(new, fact.shown)
        case f.FilesShown():
            return _showing(window, fact.shown)
        case f.ModelReplied():
            said = len(fact.text) + sum(len(as_json(each.args)) + _FRAMING for each in fact.calls)
            tokens = fact.usage.tokens if fact.usage.input_tokens else window.tokens + _tokens(said)
            return replace(window, tokens=tokens, replies=window.replies + 1, overflows=0)
        case f.ModelFailed(overflow=True):
            ceiling = min(window.ceiling or window.tokens, window.tokens) * 3 // 4 if window.replies else window.ceiling
            return replace(window, overflowed=True, overflows=window.overflows + 1, ceiling=ceiling)
        case f.RunStarted(input=content) | f.MessageReceived(text=content):
            return replace(window, tokens=window.tokens + _tokens(_length(content)))
        case f.CallSettled():
            said = _length(fact.result or f.Content()) + len(fact.error or "") + len(fact.note or "")
            return replace(window, tokens=window.tokens + _tokens(said))
        case f.RunRetried():
            return replace(window, overflows=0)
    return window


def _showing(window: Window, shown: tuple[f.Shown, ...]) -> Window:
    return replace(
        window,
        tokens=window.tokens + sum(each.tokens + _tokens(len(each.note)) for each in shown),
        pictures=window.pictures + sum(each.pictures for each in shown),
        shown_bytes=window.shown_bytes + sum(each.size for each in shown),
    )


def _length(content: f.Content) -> int:
    return len(content.preview) or content.size


def _tokens(characters: int) -> int:
    return (characters + _FRAMING) // CHARACTERS_PER_TOKEN
