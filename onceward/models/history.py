"""A conversation, put into the shape that every provider accepts.

Each message is shaped without regard to later ones. That keeps requests append-only, on which signed reasoning and
the prompt cache depend.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from onceward.base.errors import InvalidInputError
from onceward.base.serialization import as_text, parse
from onceward.definitions.messages import Attachment, Message, Reply, ToolCall, ToolSpec, Turn

Json = dict[str, Any]

BLANK = "(empty)"
"""Stands where a provider wants text and there is none."""

_SURROGATE = re.compile("[\ud800-\udfff]")
_TEXT = ("text", "output_text")
_SIGNED = ("thinking", "redacted_thinking", "reasoning")


@dataclass(frozen=True)
class ToolOutput:
    id: str
    text: str
    failed: bool
    files: tuple[Attachment, ...] = ()

    @property
    def labelled(self) -> str:
        """The text, prefixed if it is an error, for formats that have no flag for that."""
        return f"Error: {self.text}" if self.failed else self.text


@dataclass(frozen=True)
class UserTurn:
    results: list[ToolOutput] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    files: list[Attachment] = field(default_factory=list)
    """The messages' files. They go before the texts, where models attend to them best."""


@dataclass(frozen=True)
class ModelTurn:
    text: str
    """Not blank, unless there are calls. Then it may be empty."""
    calls: list[ToolCall]
    """The calls, with valid names, and objects as arguments."""
    blocks: list[Json]
    """The provider's raw blocks, if this model wrote them."""


@dataclass(frozen=True)
class Prompt:
    system: str
    tools: list[ToolSpec]
    turns: list[UserTurn | ModelTurn]
    """User and model turns in alternation. The first and the last are the user's."""

    @classmethod
    def of(cls, turn: Turn, model: str) -> "Prompt":
        user = UserTurn()
        turns: list[UserTurn | ModelTurn] = []
        for message in turn.messages:
            if isinstance(message, Reply):
                turns += [_or_continue(user), _model_turn(message, model)]
                user = UserTurn()
            elif isinstance(message, Message):
                user.texts.append(_or_blank(message.text))
                user.files.extend(_files(message.files))
            else:
                text, failed = _or_blank(message.text), message.status != "done"
                user.results.append(ToolOutput(message.id, text, failed, _files(message.files)))
        tools = [
            ToolSpec(each.name, _clean(each.description), {"type": "object", "properties": {}, **_clean(each.schema)})
            for each in turn.tools
        ]
        return cls(_clean(turn.system) if turn.system.strip() else "", tools, [*turns, _or_continue(user)])


def arguments_of(text: str) -> Any:
    """A call's arguments as the model streamed them: parsed, or else the text itself."""
    try:
        return parse(text) if text.strip() else {}
    except InvalidInputError:
        return text


def text_of(content: Any) -> str:
    """The text in a message's content, which is a string or a list of parts. Parts of other kinds are left out."""
    if isinstance(content, list):
        return "".join(text_of(part) for part in content)
    if isinstance(content, dict):
        return text_of(content.get("text")) if content.get("type", "text") in _TEXT else ""
    return content if isinstance(content, str) else ""


def refusal_in(content: object) -> str:
    parts = content if isinstance(content, list) else ()
    return "".join(part.get("refusal") or "" for part in parts if isinstance(part, dict))


def _or_continue(user: UserTurn) -> UserTurn:
    return user if user.results or user.texts else UserTurn(texts=["Continue."])


def _or_blank(text: str) -> str:
    return str(_clean(text)) if text.strip() else BLANK


def _files(files: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
    return tuple(replace(each, note=_or_blank(each.note)) for each in files if each.media_type)


def _model_turn(reply: Reply, model: str) -> ModelTurn:
    calls = [
        ToolCall(
            re.sub(r"[^A-Za-z0-9_-]", "_", call.tool)[:64] or "unnamed",
            _clean(call.args if isinstance(call.args, dict) else {"invalid_arguments": as_text(call.args)}),
            call.id,
        )
        for call in reply.calls
    ]
    own = reply.raw if reply.model == model and isinstance(reply.raw, list) else []
    blocks = [_clean(block, keep_nul=block.get("type") in _SIGNED) for block in own]
    return ModelTurn("" if calls and not reply.text.strip() else _or_blank(reply.text), calls, blocks)


def _clean(value: Any, *, keep_nul: bool = False) -> Any:
    """A copy with U+FFFD for each NUL and lone surrogate."""
    if isinstance(value, dict):
        return {_clean(key, keep_nul=keep_nul): _clean(item, keep_nul=keep_nul) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_clean(item, keep_nul=keep_nul) for item in value]
    if not isinstance(value, str):
        return value
    if not value.isascii() and _SURROGATE.search(value):
        # By way of UTF-16, which joins a pair that a stream delivered in two pieces.
        value = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value if keep_nul else value.replace("\0", "\ufffd")
