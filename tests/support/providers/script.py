"""What a test sees of a request, and what it can answer, whatever the provider."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

from onceward.models import ToolCall, Usage

REDACTED = "<redacted>"
"""As a thought: one that the provider hands over only encrypted."""


class Answer(NamedTuple):
    id: str
    text: str
    error: bool


@dataclass
class Entry:
    """One side's turn. Neighbouring messages of one side count as one."""

    role: str  # "user" or "assistant"
    texts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[Answer] = field(default_factory=list)
    thinking: list[str] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list, repr=False)
    wire: list[Any] = field(default_factory=list, repr=False)

    @property
    def text(self):
        return "\n\n".join(self.texts)


@dataclass
class Request:
    model: str
    system: str
    tools: list[str]
    messages: list[Entry]
    body: dict = field(repr=False)
    headers: dict = field(default_factory=dict, repr=False)
    files: list = field(default_factory=list, repr=False)
    """The pictures and PDFs, in order. In `messages` and `body`, a digest stands for each."""

    @property
    def number(self):
        """How many replies the conversation holds."""
        return sum(each.role == "assistant" for each in self.messages)

    @property
    def results(self):
        """Those of the last reply's calls."""
        return self.messages[-1].results

    @property
    def text(self):
        """Everything that the model can read, but for the tools."""
        parts = [self.system]
        for each in self.messages:
            parts += [result.text for result in each.results] + each.texts
            parts += [f"{call.tool} {json.dumps(call.args, ensure_ascii=False)}" for call in each.calls]
        return "\n".join(parts)

    @property
    def tokens(self):
        pictured = sum(each.tokens for each in self.files)
        return 1 + (len(self.text) + len(json.dumps(self.body.get("tools", [])))) // 4 + pictured


@dataclass
class Say:
    """A reply. A ToolCall's own id is kept, and text given as its args is sent as it is."""

    text: str = ""
    calls: ToolCall | Sequence[ToolCall] = ()
    _: KW_ONLY
    thinking: str | Sequence[str] = ()
    """Signed thoughts. One may be empty, or REDACTED."""
    usage: Usage | None = None
    """Default: a token for every four characters."""
    truncated: bool = False
    """The output limit is reached, with the last call looking whole."""
    refused: bool = False
    stop: str | None = None
    """A stop reason in the provider's own words."""
    stop_details: dict | None = None
    container: dict | None = None
    """For Claude: where its provider's tools ran."""
    ending: str | None = None
    """In place of the closing events: "early" ends cleanly, "dropped" breaks off, "stalled" goes silent."""
    blocks: Sequence[dict] = ()
    """Further blocks or items in the provider's own format, sent after the thinking."""
    quirks: Collection[str] = ()
    """For Chat: no_ids, no_usage, no_index, one_index, object_arguments, repeated_names, signed_calls."""

    def __post_init__(self):
        self.calls = [self.calls] if isinstance(self.calls, ToolCall) else list(self.calls)
        self.thinking = [self.thinking] if isinstance(self.thinking, str) else list(self.thinking)


@dataclass
class Fail:
    """rate_limit, overloaded, server_error, bad_key, quota, unknown_model, bad_request or overflow."""

    kind: str
    retry_after: float | str | None = None
    _: KW_ONLY
    in_stream: bool = False
    """Sent inside a stream that began with 200."""
    headers: dict = field(default_factory=dict)
    detail: str | None = None
    """In place of the usual message."""


class Rejection(NamedTuple):
    rule: str  # key, shape, pairing, ids, empty, thinking, tool_name, characters, context, version, container or schema
    detail: str


class BrokenRuleError(Exception):
    def __init__(self, rule, detail):
        self.rejection = Rejection(rule, detail)


def require(condition, rule, detail):
    if not condition:
        raise BrokenRuleError(rule, detail)


def in_order(*answers) -> Callable[[Request], Say | Fail]:
    """Gives one answer to each request, and then says "Done"."""
    remaining = iter(answers)
    return lambda request: next(remaining, Say("Done"))
