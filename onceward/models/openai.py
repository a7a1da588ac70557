"""OpenAI's models through the Responses API, and other servers through Chat Completions."""

import os
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from onceward.base.serialization import as_json, as_text
from onceward.definitions.messages import ModelError, Reply, ToolCall, Usage
from onceward.models.base import HostedModel, MalformedCallError, ProviderError
from onceward.models.history import BLANK, Json, ModelTurn, Prompt, UserTurn, arguments_of, refusal_in, text_of
from onceward.models.parts import chat_parts, responses_parts

_FINISHED = ("stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence")
_FILTERED = re.compile(r"content_filter|safety|recitation|prohibited_content|blocklist", re.IGNORECASE)
_MALFORMED = re.compile(r"function_call_filter|malformed_function_call|unexpected_tool_call", re.IGNORECASE)
_INLINE_THOUGHT = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)
_CHARACTERS_PER_TOKEN = 3
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_LITERALS = ("const", "default", "enum", "examples")


class OpenAIModel(HostedModel):
    """`OpenAIModel("gpt-6.2-sol", options={"reasoning": {"effort": "high"}})`

    Nothing is stored at OpenAI, so reasoning travels encrypted.
    """

    _prefix = _package = "openai"
    _vendor = "openai"
    _path = "/responses"
    reads_pdfs = True
    _key_remedy = "Set OPENAI_API_KEY, or api_key=, to a valid key."
    _fallback_window = 128_000

    def _make_client(self, sdk: Any, **common: Any) -> Any:
        key = self._api_key or os.environ.get("OPENAI_API_KEY", "").strip()
        if not key:
            raise ModelError(f"{self.name} has no key. {self._key_remedy}")
        return sdk.AsyncOpenAI(base_url=self._base_url, api_key=key, **common)

    def _request(self, history: Prompt) -> Json:
        reasons = not self.id.removeprefix("ft:").startswith(("gpt-3", "gpt-4"))
        return {
            "store": False,
            "include": ["reasoning.encrypted_content"] if reasons else None,
            "max_output_tokens": self.max_output_tokens,
            "instructions": history.system or None,
            # Strict mode takes only part of JSON Schema, and the runtime validates the arguments anyway.
            "tools": [
                {
                    "type": "function",
                    "name": t.name,
                    "description": t.description,
                    "parameters": _with_items(t.schema),
                    "strict": False,
                }
                for t in history.tools
            ],
            "input": [
                item
                for turn in history.turns
                for item in (_user(turn) if isinstance(turn, UserTurn) else _assistant(turn))
            ],
        }

    async def _read(self, events: AsyncIterator[Json], body: Json, on_text: Callable[[str], None]) -> Reply:
        # Only finished items: the encrypted reasoning of one that has just been added may be partial.
        done: dict[int, Json] = {}
        response: Json | None = None
        streamed = []
        async for event in events:
            match event.get("type"):
                case "response.output_text.delta":
                    streamed.append(piece := text_of(event["delta"]))
                    on_text(piece)
                case "response.output_item.done":
                    done[event["output_index"]] = event["item"]
                case "response.completed" | "response.incomplete":
                    response = event["response"]
                case "response.failed":
                    raise ProviderError(event["response"].get("error") or "The response failed")
                case "error":
                    raise ProviderError(event)
        if response is None:
            raise self._ended_early()
        items = dict(enumerate(response.get("output") or ())) | done
        reply = _reply(response, [items[index] for index in sorted(items)])
        if streamed and not any(item["type"] == "message" for item in items.values()):
            # The text was never repeated as an item, so the items are not the whole turn.
            return replace(reply, text="".join(streamed), raw=None)
        return reply

    def _as_events(self, whole: Json) -> list[Json]:
        return [{"type": "response.completed", "response": whole}] if "output" in whole else []


def _with_items(schema: Any) -> Any:
    """Give every array `items`, which a tuple's schema lacks. OpenAI and Gemini refuse the request otherwise."""
    if isinstance(schema, list):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    for keyword, value in schema.items():
        if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            schema[keyword] = {name: _with_items(each) for name, each in value.items()}
        elif keyword not in _LITERALS:
            schema[keyword] = _with_items(value)
    types, items = schema.get("type"), schema.get("items")
    if "array" not in (types if isinstance(types, list) else [types]) or isinstance(items, dict):
        return schema
    if isinstance(items, list):  # A tuple, as drafts before 2020 write it.
        schema["prefixItems"] = items
    places = schema.get("prefixItems", [])
    if items is False:
        schema["maxItems"] = len(places)
    kinds = list({as_json(each): each for each in places}.values()) if schema.get("maxItems") == len(places) else []
    return {**schema, "items": {"anyOf": kinds} if len(kinds) > 1 else kinds[0] if kinds else {}}


def _reply(response: Json, items: list[Json]) -> Reply:
    counts = response.get("usage") or {}
    cached = counts.get("input_tokens_details") or {}
    usage = Usage(
        input_tokens=counts.get("input_tokens") or 0,
        output_tokens=counts.get("output_tokens") or 0,
        cache_read_tokens=cached.get("cached_tokens") or 0,
        cache_write_tokens=cached.get("cache_write_tokens") or 0,
    )
    messages = [item for item in items if item["type"] == "message"]
    # Commentary on the way to an answer is not part of the answer.
    answers = [each for each in messages if each.get("phase") == "final_answer"] or messages
    text = "\n\n".join(text_of(each.get("content")) for each in answers)
    refusals = [refusal for each in messages if (refusal := refusal_in(each.get("content")))]
    if refusals or (response.get("incomplete_details") or {}).get("reason") == "content_filter":
        return Reply("".join(refusals) or text, stop="refused", usage=usage)
    calls = [item for item in items if item["type"] == "function_call"]
    if any(each.get("status") not in ("completed", None) for each in (response, *calls)):
        return Reply(text, stop="truncated", usage=usage)
    asked = tuple(ToolCall(each["name"], arguments_of(each["arguments"]), each["call_id"]) for each in calls)
    return Reply(text, asked, usage=usage, raw=items)


def _user(turn: UserTurn) -> list[Json]:
    outputs: list[Json] = []
    for each in turn.results:
        parts = [{"type": "input_text", "text": each.labelled}, *responses_parts(each.files)]
        output = parts if each.files else each.labelled
        outputs.append({"type": "function_call_output", "call_id": each.id, "output": output})
    files = [{"role": "user", "content": list(responses_parts(turn.files))}] if turn.files else []
    return [*outputs, *files, *({"role": "user", "content": text} for text in turn.texts)]


def _assistant(turn: ModelTurn) -> list[Json]:
    text: list[Json] = [{"role": "assistant", "content": turn.text}] if turn.text else []
    items = turn.blocks
    if not turn.calls:  # An empty reply goes back as a placeholder, since a message must have content.
        items = [item for item in items if item["type"] != "message" or text_of(item.get("content")).strip()]
    calls = [item for item in items if item["type"] == "function_call"]
    # Reasoning that came without its content could only be looked up by id, and nothing is stored.
    lacks_content = any(item["type"] == "reasoning" and not item.get("encrypted_content") for item in items)
    if not items or lacks_content or len(calls) != len(turn.calls):
        calls = [{"type": "function_call"} for _ in turn.calls]
        items = [*text, *calls]
    elif items[-1]["type"] == "reasoning":
        items = [*items, {"role": "assistant", "content": BLANK}]  # Reasoning must lead to something.
    for item, call in zip(calls, turn.calls, strict=True):
        item.update(call_id=call.id, name=call.tool)
        if not item.get("arguments") or arguments_of(item["arguments"]) != call.args:
            item["arguments"] = as_json(call.args)
    return items


class OpenAICompatibleModel(HostedModel):
    """`OpenAICompatibleModel("qwen3", base_url="http://localhost:8000/v1", context_window=65_536)`"""

    _prefix = "compatible"
    _package = "openai"
    _path = "/chat/completions"
    _key_remedy = "Set ONCEWARD_MODEL_API_KEY, or api_key=, to the server's key."
    _window_setting = "ONCEWARD_MODEL_CONTEXT"
    _fallback_window = 32_768

    def _default_window(self) -> int:
        given = _setting(self._window_setting)
        return (int(given) if given.isdecimal() else 0) or self._fallback_window

    def _default_server(self) -> tuple[str, str]:
        """Return the configured URL and its key, which is sent to no other server."""
        if not (url := _setting("ONCEWARD_MODEL_URL")):
            raise ModelError(f"{self.name} has no server. Set ONCEWARD_MODEL_URL, or base_url=, to its /v1 URL.")
        return url, _setting("ONCEWARD_MODEL_API_KEY")

    def _make_client(self, sdk: Any, **common: Any) -> Any:
        url, key = (self._base_url, "") if self._base_url else self._default_server()
        key = self._api_key or key or "no-key-given"
        # Left alone, the SDK would send this server whatever the environment holds for OpenAI.
        ambient = [line.partition(":")[0].strip() for line in _setting("OPENAI_CUSTOM_HEADERS").splitlines()]
        withheld = ["OpenAI-Organization", "OpenAI-Project", *ambient]
        headers = {name: sdk.Omit() for name in withheld if name.lower() not in ("", "authorization")}
        headers["Authorization"] = f"Bearer {key}"
        return sdk.AsyncOpenAI(base_url=url, api_key=key, admin_api_key="", default_headers=headers, **common)

    def _request(self, history: Prompt) -> Json:
        messages: list[Json] = [{"role": "system", "content": history.system}] if history.system else []
        for turn in history.turns:
            messages += _chat_user(turn) if isinstance(turn, UserTurn) else [_chat_assistant(turn)]
        if "gemini" in self.id.lower():
            _mark_unsigned_calls(messages)
        return {
            "stream_options": {"include_usage": True},
            "max_tokens": self.max_output_tokens,
            "tools": [
                {
                    "type": "function",
                    "function": {"name": t.name, "description": t.description, "parameters": _with_items(t.schema)},
                }
                for t in history.tools
            ],
            "messages": messages,
        }

    async def _read(self, events: AsyncIterator[Json], body: Json, on_text: Callable[[str], None]) -> Reply:
        completion = _StreamedCompletion()
        async for chunk in events:
            completion.add(chunk, on_text)
        if completion.reason in (None, "abort", "error"):
            raise self._ended_early()
        return completion.reply(body)


class OllamaModel(OpenAICompatibleModel):
    """`OllamaModel("qwen3:8b")`, found by Ollama's own variables."""

    _prefix = "ollama"
    _key_remedy = "Set OLLAMA_API_KEY, or api_key=, to a valid key."
    # Ollama drops the start of a longer prompt silently, so assume its smallest default.
    _window_setting = "OLLAMA_CONTEXT_LENGTH"
    _fallback_window = 4096

    def _default_server(self) -> tuple[str, str]:
        host = _setting("OLLAMA_HOST") or "127.0.0.1"
        if "://" not in host:
            url = urlsplit(f"http://{host}")
            host = (url if url.port else url._replace(netloc=f"{url.netloc}:11434")).geturl()
        return host.rstrip("/").removesuffix("/v1") + "/v1", _setting("OLLAMA_API_KEY")


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def _chat_user(turn: UserTurn) -> list[Json]:
    results = [{"role": "tool", "tool_call_id": each.id, "content": each.labelled} for each in turn.results]
    # As one message, because many chat templates insist that the roles alternate.
    text = "\n\n".join(turn.texts)
    # A tool's message can hold only text, so its pictures follow in the user's.
    if parts := list(chat_parts([*(file for each in turn.results for file in each.files), *turn.files])):
        return [*results, {"role": "user", "content": [*parts, {"type": "text", "text": text}] if text else parts}]
    return [*results, {"role": "user", "content": text}] if text else results


def _chat_assistant(turn: ModelTurn) -> Json:
    message = turn.blocks[0] if turn.blocks else {}
    calls = message.pop("tool_calls", [])
    if len(calls) != len(turn.calls):
        message, calls = {}, [{} for _ in turn.calls]
    for each, call in zip(calls, turn.calls, strict=True):
        # Servers parse earlier arguments to fill their template, so these must be an object whatever the model wrote.
        each.update(id=call.id, type="function", function={"name": call.tool, "arguments": as_json(call.args)})
    return {**message, "role": "assistant", "content": turn.text, **({"tool_calls": calls} if calls else {})}


def _mark_unsigned_calls(messages: list[Json]) -> None:
    """Gemini wants a signature on each turn's first call, and documents this one for calls that it did not write."""
    for message in messages:
        if message.get("tool_calls") and "reasoning_details" not in message:
            unsigned = {"google": {"thought_signature": "skip_thought_signature_validator"}}
            message["tool_calls"][0].setdefault("extra_content", unsigned)


class _StreamedCompletion:
    """Adds up the chunks of one Chat Completions stream."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._message: Json = {"role": "assistant", "content": ""}
        self._calls: list[Json] = []
        self._by_index: dict[int | None, Json] = {}
        self._counts: Json = {}

    def add(self, chunk: Json, on_text: Callable[[str], None]) -> None:
        if chunk.get("object") == "error":
            raise ProviderError(chunk)
        self._counts = chunk.get("usage") or self._counts
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            self.reason = choice.get("finish_reason") or self.reason
            # Some servers send a whole message in place of pieces, and some repeat it after them.
            begun = self._message["content"] or self._calls
            delta = choice.get("delta") or (None if begun else choice.get("message")) or {}
            if refusal := refusal_in(delta.get("content")):
                delta = {**delta, "refusal": refusal}
            for name in ("content", "refusal", "reasoning", "reasoning_content"):
                if piece := text_of(delta.get(name)):
                    self._message[name] = self._message.get(name, "") + piece
                    if name == "content":
                        on_text(piece)
            if details := delta.get("reasoning_details"):
                self._message.setdefault("reasoning_details", []).extend(details)
            for index, part in enumerate(delta.get("tool_calls") or ()):
                self._add_call(part if choice.get("delta") else {**part, "index": index})

    def reply(self, request: Json) -> Reply:
        message = {**self._message, "tool_calls": self._calls}
        text, usage = _INLINE_THOUGHT.sub("", message["content"]), self._usage(request, message)
        reason = str(self.reason)
        if _MALFORMED.search(reason):
            raise MalformedCallError(f"The server could not parse the model's tool call ({reason}).", usage)
        if _FILTERED.search(reason) or "refusal" in message:
            return Reply(message.get("refusal", text) or reason, stop="refused", usage=usage)
        # Some servers report "tool_calls" whenever there is one, even if the limit cut it short.
        limit = request.get("max_tokens") or request.get("max_completion_tokens")
        at_limit = self._calls and limit and (self._counts.get("completion_tokens") or 0) >= limit
        if self.reason not in _FINISHED or at_limit:
            return Reply(text, stop="truncated", usage=usage)
        calls = tuple(
            ToolCall(each["function"]["name"], arguments_of(each["function"]["arguments"]), each["id"])
            for each in self._calls
        )
        return Reply(text, calls, usage=usage, raw=[message])

    def _add_call(self, part: Json) -> None:
        function = part.get("function") or {}
        given_id, name, piece = str(part.get("id") or ""), function.get("name") or "", function.get("arguments")
        arguments = "" if piece is None else as_text(piece)
        call = self._by_index.get(part.get("index"))
        if call is None or _begins_another(call, given_id, name, arguments):
            call = self._by_index[part.get("index")] = {"id": "", "function": {"name": "", "arguments": ""}}
            self._calls.append(call)
        call.update({key: value for key, value in part.items() if value and key not in ("index", "id", "function")})
        call["id"] = call["id"] or given_id
        call["function"]["name"] = call["function"]["name"] or name
        call["function"]["arguments"] += arguments

    def _usage(self, request: Json, message: Json) -> Usage:
        """Return the usage, estimated where the server does not count, so that budgets and compaction still work."""
        counts = self._counts
        return Usage(
            input_tokens=counts.get("prompt_tokens") or len(as_json(request)) // _CHARACTERS_PER_TOKEN,
            output_tokens=counts.get("completion_tokens") or len(as_json(message)) // _CHARACTERS_PER_TOKEN,
            cache_read_tokens=(counts.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        )


def _begins_another(call: Json, given_id: str, name: str, arguments: str) -> bool:
    """Whether a piece starts a new call. Some servers reuse or omit the index; others repeat the id and name."""
    so_far = call["function"]
    if not name or not so_far["name"]:
        return False
    if name != so_far["name"] or (given_id and call["id"] and given_id != call["id"]):
        return True
    return bool(arguments.strip() and so_far["arguments"].strip()) and isinstance(
        arguments_of(so_far["arguments"]), dict
    )
