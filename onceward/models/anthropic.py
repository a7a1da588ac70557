"""Claude, from Anthropic or on Amazon Bedrock, through the Messages API."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from onceward.base.errors import ConfigurationError
from onceward.base.extras import import_extra
from onceward.base.units import Duration
from onceward.definitions.messages import ModelError, Reply, ToolCall, Usage
from onceward.models.base import HistoryError, HostedModel
from onceward.models.history import Json, ModelTurn, Prompt, UserTurn, arguments_of, text_of
from onceward.models.parts import messages_parts

MAX_PAUSES = 8

_GENERATION = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:-(\d{1,2})(?!\d))?")
_CONTAINER = "container"
"""The type of a block of our own in `Reply.raw`, which keeps the container that the provider's tools ran in."""


class AnthropicModel(HostedModel):
    """`AnthropicModel("claude-sonnet-5-5", options={"thinking": {"type": "adaptive"}})`

    With `bedrock=True` it is reached through Amazon Bedrock, in `region` or else the one that AWS is set up with.
    """

    _prefix = _package = "anthropic"
    _vendor = "anthropic"
    _path = "/v1/messages"
    reads_pdfs = True
    _key_remedy = "Set ANTHROPIC_API_KEY, or api_key=, to a valid key."

    def __init__(
        self,
        id: str,
        *,
        bedrock: bool = False,
        region: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        max_output_tokens: int | None = None,
        context_window: int | None = None,
        timeout: Duration = 600.0,
        vision: bool | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        if region and not bedrock:
            raise ConfigurationError(f"A region applies only on Bedrock. Give {id!r} bedrock=True as well.")
        self._bedrock, self._region = bedrock, region
        if bedrock:
            self._prefix, self._vendor = "bedrock", "aws"
            self._key_remedy = "Set AWS_REGION, and valid AWS credentials or AWS_BEARER_TOKEN_BEDROCK."
        super().__init__(
            id,
            base_url=base_url,
            api_key=api_key,
            max_output_tokens=max_output_tokens,
            context_window=context_window,
            timeout=timeout,
            vision=vision,
            options=options,
        )
        self._cache = self._options.pop("cache_control", {"type": "ephemeral"})
        self._container = self._options.pop("container", None)

    def _load_sdk(self) -> Any:
        if self._bedrock:
            import_extra("boto3", "aws", self.name)
        return super()._load_sdk()

    def _make_client(self, sdk: Any, **common: Any) -> Any:
        common.update(base_url=self._base_url, api_key=self._api_key)
        if self._bedrock:
            return sdk.AsyncAnthropicBedrock(aws_region=self._region, **common)
        return sdk.AsyncAnthropic(**common)

    def _request(self, history: Prompt) -> Json:
        system = [{"type": "text", "text": history.system}] if history.system else []
        tools = [{"name": t.name, "description": t.description, "input_schema": t.schema} for t in history.tools]
        messages = [_user(each) if isinstance(each, UserTurn) else _assistant(each) for each in history.turns]
        own = [block for each in history.turns if isinstance(each, ModelTurn) for block in each.blocks]
        container = _container_id(own, pending=self._server_tool_is_open(history))
        if self._cache:
            # One mark ends the part that all runs of an agent share. The other follows the conversation's end, which
            # the direct API does by itself.
            for block in (system or tools)[-1:] + (messages[-1]["content"][-1:] if self._bedrock else []):
                block["cache_control"] = self._cache
        return {
            "max_tokens": self.max_output_tokens or 32_000,
            "system": system or None,
            "tools": tools,
            "messages": messages,
            "cache_control": None if self._bedrock else self._cache,
            "anthropic_version": _bedrock_version(self.id) if self._bedrock else None,
            "container": _with_id(self._container, container) if container else self._container,
        }

    def _server_tool_is_open(self, history: Prompt) -> bool:
        """Whether one of the provider's own tools is running, during which the API takes nothing but results.

        A message cannot wait for it, since the model would act without having read it. Inside a result it would pass
        for a tool's output. So it needs a new window.
        """
        unanswered: set[str] = set()
        for turn in history.turns:
            if isinstance(turn, ModelTurn):
                unanswered |= {x["id"] for x in turn.blocks if x["type"] in ("server_tool_use", "mcp_tool_use")}
                unanswered -= {x.get("tool_use_id") for x in turn.blocks}
            elif unanswered and turn.texts:
                raise HistoryError(f"{self.name} takes no message while one of its provider's tools is running.")
        return bool(unanswered)

    async def _complete(self, send: Callable[[Json], Awaitable[Reply]], body: Json) -> Reply:
        """Resume a paused turn, which the provider continues when handed what it has written so far."""
        reply = await send(body)
        for _ in range(MAX_PAUSES):
            if reply.stop != "truncated" or reply.raw is None:
                return reply
            so_far = {"role": "assistant", "content": _sendable(reply.raw)}
            if container := _container_id(reply.raw, pending=True):
                body = {**body, "container": _with_id(body.get("container"), container)}
            more = await send({**body, "messages": [*body["messages"], so_far]})
            if more.stop == "refused":
                return replace(more, usage=reply.usage + more.usage)
            raw = None if more.raw is None else reply.raw + more.raw
            reply = replace(more, text=reply.text + more.text, usage=reply.usage + more.usage, raw=raw)
        return replace(reply, raw=None) if reply.stop == "truncated" else reply

    async def _read(self, events: AsyncIterator[Json], body: Json, on_text: Callable[[str], None]) -> Reply:
        """Assemble the reply from a stream. Only a paused reply is both truncated and has raw blocks."""
        message = _StreamedMessage()
        async for event in events:
            message.add(event, on_text)
        if not message.ended or message.reason is None:
            raise self._ended_early()
        if message.reason == "model_context_window_exceeded":
            raise ModelError(f"The reply filled the context window of {self.name}.", "overflow")
        if message.reason == "schema_enforcement_failed":
            raise ModelError(f"{self.name} could not keep its reply to the schema.", "transient")
        blocks = list(message.blocks.values())
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = tuple(ToolCall(b["name"], b["input"], b["id"]) for b in blocks if b["type"] == "tool_use")
        if message.reason == "refusal":
            why = ": ".join(filter(None, map(message.details.get, ("category", "explanation"))))
            return Reply(why or text, stop="refused", usage=message.usage)
        if message.container:
            blocks.append({**message.container, "type": _CONTAINER})
        finished = ("tool_use",) if calls else ("tool_use", "end_turn", "stop_sequence")
        if message.reason in finished and not message.open:
            return Reply(text, calls, usage=message.usage, raw=blocks)
        paused = message.reason == "pause_turn" and not calls and _sendable(blocks)
        return Reply(text, stop="truncated", usage=message.usage, raw=blocks if paused else None)

    def _as_events(self, whole: Json) -> list[Json]:
        events: list[Json] = [{"type": "message_start", "message": whole}]
        for index, block in enumerate(whole.get("content") or ()):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events.append({"type": "content_block_stop", "index": index})
        return [*events, {"type": "message_delta", "delta": whole}, {"type": "message_stop"}]


class _StreamedMessage:
    """Adds up the events of one stream."""

    def __init__(self) -> None:
        self.blocks: dict[int, Json] = {}
        self.open: dict[int, list[str]] = {}
        """The blocks not yet closed, each with the pieces of its input."""
        self.reason: str | None = None
        self.details: Json = {}
        self.container: Json | None = None
        self.ended = False
        self._counts: Json = {}

    @property
    def usage(self) -> Usage:
        read, written = (self._counts.get(f"cache_{each}_input_tokens", 0) for each in ("read", "creation"))
        return Usage(
            input_tokens=self._counts.get("input_tokens", 0) + read + written,
            output_tokens=self._counts.get("output_tokens", 0),
            cache_read_tokens=read,
            cache_write_tokens=written,
        )

    def add(self, event: Json, on_text: Callable[[str], None]) -> None:
        match event.get("type"):
            case "message_start":
                self.container = event["message"].get("container")
                self._count(event["message"])
            case "content_block_start":
                block = self.blocks[event["index"]] = event["content_block"]
                self.open[event["index"]] = []
                if block["type"] == "text":
                    block["text"] = text_of(block.get("text"))
                    if block["text"]:
                        on_text(block["text"])
            case "content_block_delta":
                delta = event["delta"]
                if delta["type"] == "text_delta":
                    delta = {**delta, "text": text_of(delta["text"])}
                    on_text(delta["text"])
                self._extend(event["index"], delta)
            case "content_block_stop":
                if given := "".join(self.open.pop(event["index"])):
                    self.blocks[event["index"]]["input"] = arguments_of(given)
            case "message_delta":
                self.reason = event["delta"].get("stop_reason") or self.reason
                self.details = event["delta"].get("stop_details") or self.details
                self.container = event["delta"].get("container") or self.container
                self._count(event)
            case "message_stop":
                self.ended = True

    def _count(self, holder: Json) -> None:
        self._counts.update({name: count for name, count in (holder.get("usage") or {}).items() if count is not None})

    def _extend(self, index: int, delta: Json) -> None:
        block = self.blocks[index]
        match delta["type"]:
            case "input_json_delta":
                self.open[index].append(delta["partial_json"])
            case "citations_delta":
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            case "signature_delta":
                block["signature"] = delta["signature"]
            case _:  # Text, thinking, and kinds yet to come: each field continues the block's field of that name.
                for name, piece in delta.items():
                    if name != "type" and piece is not None:
                        block[name] = (block.get(name) or "") + piece if isinstance(piece, str) else piece


def _user(turn: UserTurn) -> Json:
    results = [
        {
            "type": "tool_result",
            "tool_use_id": each.id,
            "content": [{"type": "text", "text": each.text}, *messages_parts(each.files)] if each.files else each.text,
            "is_error": each.failed,
        }
        for each in turn.results
    ]
    texts = [{"type": "text", "text": text} for text in turn.texts]
    return {"role": "user", "content": [*results, *messages_parts(turn.files), *texts]}


def _assistant(turn: ModelTurn) -> Json:
    text = [{"type": "text", "text": turn.text}] if turn.text else []
    blocks = _sendable(turn.blocks)
    uses = [block for block in blocks if block["type"] == "tool_use"]
    if not blocks or len(uses) != len(turn.calls):
        uses = [{"type": "tool_use"} for _ in turn.calls]
        blocks = [*text, *uses]
    elif not uses and blocks[-1]["type"] in ("thinking", "redacted_thinking"):
        blocks += text  # A message may not end in thinking.
    for use, call in zip(uses, turn.calls, strict=True):
        use.update(id=call.id, name=call.tool, input=call.args)
    return {"role": "assistant", "content": blocks}


def _sendable(blocks: list[Json]) -> list[Json]:
    """Drop our container block, and blank text blocks, which the API sends but will not take back."""
    return [x for x in blocks if x["type"] != _CONTAINER and (x["type"] != "text" or x["text"].strip())]


def _container_id(blocks: list[Json], pending: bool) -> str | None:
    """Return the latest container's id. An expired one is left out, so a new one starts, unless a tool waits in it."""
    last = next((block for block in reversed(blocks) if block["type"] == _CONTAINER), None)
    if last is None:
        return None
    expires_at = last.get("expires_at")
    return last["id"] if pending or not expires_at or datetime.fromisoformat(expires_at) > datetime.now(UTC) else None


def _with_id(given: object, id: str) -> Json | str:
    """Set the container's id, keeping any skills that the options give it."""
    return {**given, "id": id} if isinstance(given, dict) else id


def _bedrock_version(id: str) -> str | None:
    """Pick the API version: Bedrock takes the SDK's only from Claude 4.7 on, and an ARN may stand for any model."""
    found = _GENERATION.search(id)
    return None if found and (int(found[1]), int(found[2] or 0)) >= (4, 7) else "bedrock-2023-05-31"
