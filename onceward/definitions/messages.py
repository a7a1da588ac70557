"""The `Model` interface, and the messages that pass between a model and the runtime."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from onceward.base.errors import OncewardError

ResultStatus = Literal["done", "failed", "denied", "expired", "not_run", "unknown"]


@dataclass(frozen=True)
class Usage:
    """What model calls consumed. `input_tokens` includes the cached ones. `dollars` is None if a price is unknown."""

    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    dollars: float | None = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.turns + other.turns,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            None if self.dollars is None or other.dollars is None else round(self.dollars + other.dollars, 12),
        )


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    tool: str
    args: Any
    """A dict, or the model's text where that was not JSON."""
    id: str = ""
    """Unique within a request's messages: the runtime renumbers one that is empty, odd or repeated."""


@dataclass(frozen=True)
class Attachment:
    """A file of the workspace that came with a message or a result."""

    path: str
    note: str = ""
    """The line that goes before it, or in its place."""
    media_type: str | None = None
    """"image/png", "image/jpeg" or "application/pdf". With none, there is nothing to read."""
    read: Callable[[], bytes] = field(default=bytes, repr=False, compare=False)
    """Returns it as it is to be sent, scaled or cut: the same bytes on every turn."""
    pages: tuple["Attachment", ...] = field(default=(), repr=False)
    """A PDF's pages, each as text or a picture, for a model that takes no PDFs."""


@dataclass(frozen=True)
class Message:
    """The task, a person's later message, or a notice from the runtime."""

    text: str
    actor: str | None = None
    role: Literal["user"] = "user"
    files: tuple[Attachment, ...] = ()


@dataclass(frozen=True)
class Reply:
    """One turn of the model. With no calls it ends the run, with `output` or else `text`.

    With no calls, no output and blank text, the model is asked again.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    output: Any = None
    state: Any = None
    stop: Literal["complete", "truncated", "refused"] = "complete"
    usage: Usage = field(default_factory=Usage)
    raw: Any = None
    """The provider's own blocks, stored and handed back untouched so that signed reasoning stays valid."""
    model: str = ""
    """Who wrote it, set by the runtime. `raw` means something only to a model of this name."""
    role: Literal["assistant"] = "assistant"


@dataclass(frozen=True)
class Result:
    """The one answer to a call."""

    id: str
    tool: str
    args: Any
    """The arguments as finally run, with a reviewer's edit applied."""
    status: ResultStatus
    text: str
    """What a language model reads: the note, and the value's bounded preview or the error."""
    error: str | None = None
    note: str | None = None
    repeated: bool = False
    """The same write was already done; the value is its first result."""
    truncated: bool = False
    """The value is over 1 MiB, so `.value` is only its preview."""
    role: Literal["tool"] = "tool"
    load: Callable[[], Any] = field(default=lambda: None, repr=False, compare=False)
    """Returns the whole value, whatever its size."""
    files: tuple[Attachment, ...] = ()

    @property
    def value(self) -> Any:
        return self.text if self.truncated else self.load()


@dataclass(frozen=True, kw_only=True)
class Turn:
    """Everything a model is given. Within a context window `system` and `tools` are fixed and `messages` only grows."""

    number: int
    """How many replies came before, from 0."""
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    messages: Sequence[Message | Reply | Result] = ()
    results: Sequence[Result] = ()
    """The results of the last reply's calls, in the order of the calls."""
    heard: Sequence[Message] = ()
    """What people and webhooks have sent since the last reply, whole, even across a compaction."""
    state: Any = None
    """The value that the last `reply(state=...)` gave."""
    on_text: Callable[[str], None] = field(default=lambda text: None, repr=False)
    """Takes each piece of the reply's text as it streams."""
    interrupted: threading.Event = field(default_factory=threading.Event, repr=False)
    """Set when the reply is no longer wanted."""
    load_input: Callable[[], Any] = field(default=lambda: None, repr=False)

    @property
    def input(self) -> Any:
        """The run's input, as the agent's `input` type if it has one."""
        return self.load_input()


class ModelError(OncewardError):
    """A model call failed.

    A `transient` failure is tried again after a durable sleep, an `overflow` compacts the conversation,
    and a `fatal` one leaves the run stuck with this message until someone retries it.
    """

    def __init__(
        self,
        message: str,
        kind: Literal["transient", "overflow", "fatal"] = "fatal",
        *,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after


class Model(ABC):
    """Subclass this to plug in a provider. `reply` is called from many threads and must not retry by itself."""

    name: str
    context_window: int = 200_000
    """In tokens. The conversation is compacted before it grows past this."""
    timeout: float = 600.0
    vision: bool = False
    """Whether the `files` of messages and results may hold pictures. If not, their text has a note in place of each."""
    reads_pdfs: bool = False
    """Whether, with `vision`, they may hold PDFs too. If not, it is given their pages."""

    @abstractmethod
    def reply(self, turn: Turn) -> Reply | Awaitable[Reply]:
        """Take one turn, or raise ModelError. It may be `async def`, and then holds no thread while it waits."""

    def summarize(self, turn: Turn) -> Reply | Awaitable[Reply]:
        """Condense a conversation, given as one message with no tools. An empty reply asks for a fixed digest."""
        return self.reply(turn)

    def _begin_reply(self, turn: Turn) -> Reply | Awaitable[Reply]:
        """What the runtime calls, on a thread. A model whose `reply` only waits for an awaitable returns that."""
        return self.reply(turn)

    def _begin_summary(self, turn: Turn) -> Reply | Awaitable[Reply]:
        overridden = getattr(self.summarize, "__func__", None) is not Model.summarize
        return self.summarize(turn) if overridden else self._begin_reply(turn)

    def cost(self, usage: Usage) -> float | None:
        """Return the cost in dollars, or None if the price is not known."""
        return None
