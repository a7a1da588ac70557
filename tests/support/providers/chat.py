"""Chat Completions, as local servers speak it: with strict templates and loose streams."""

import json

from onceward.models import OpenAICompatibleModel
from tests.support.providers.framing import halves
from tests.support.providers.responses import answer_of, call_of, openai_error
from tests.support.providers.rules import check_arrays, entry_for
from tests.support.providers.script import REDACTED, Request, require


class Chat:
    model_id = "qwen3:8b"
    base_path = "/v1"
    call_prefix = "call_"
    mimetype = "text/event-stream"
    signs = False

    def model(self, id, **options):
        return OpenAICompatibleModel(id, **options)

    def environment(self, url, key):
        return {"ONCEWARD_MODEL_URL": url, "ONCEWARD_MODEL_API_KEY": key}

    def read(self, path, body):
        require(path == "/v1/chat/completions" and body.get("stream"), "shape", f"no stream is served at {path}")
        messages, entries = list(body["messages"]), []
        system = messages.pop(0)["content"] if messages and messages[0]["role"] == "system" else ""
        for message in messages:
            _add(entry_for(entries, "user" if message["role"] == "tool" else message["role"], message), message)
        check_arrays(body.get("tools"))
        if body["model"].startswith("gemini-3"):
            for first in (each["tool_calls"][0] for each in messages if each.get("tool_calls")):
                signature = first.get("extra_content", {}).get("google", {}).get("thought_signature")
                valid = (f"signed-{first['id']}", "skip_thought_signature_validator")
                require(signature in valid, "thinking", "Function call is missing a thought_signature")
        tools = [each["function"]["name"] for each in body.get("tools", [])]
        return Request(body["model"], system, tools, entries, body)

    def frame(self, event):
        return f"data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()

    def error(self, kind, detail):
        if kind == "overflow":
            message = "the request exceeds the available context size, try increasing it"
            return 400, {"error": {"code": 400, "message": message, "type": "exceed_context_size_error"}}, {}
        return openai_error(kind, detail)

    def error_frame(self, body, headers):
        return self.frame(body)

    def events(self, say, signatures):
        deltas = [{"role": "assistant", "content": None}]
        deltas += [{"reasoning_content": thought} for thought in say.thinking if thought != REDACTED]
        deltas += [*say.blocks, *({"content": piece} for piece in halves(say.text))]
        for index, call in enumerate(say.calls):
            deltas += [{"tool_calls": [part]} for part in _parts(index, call, say.quirks)]
        reason = (
            "content_filter" if say.refused else "length" if say.truncated else "tool_calls" if say.calls else "stop"
        )
        usage = {
            "prompt_tokens": say.usage.input_tokens,
            "completion_tokens": say.usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": say.usage.cache_read_tokens},
        }
        counted = [] if "no_usage" in say.quirks else [{"choices": [], "usage": usage}]
        return [_chunk(delta) for delta in deltas], [_chunk({}, say.stop or reason), *counted, "[DONE]"]


def _chunk(delta, reason=None):
    return {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


def _parts(index, call, quirks):
    place = {} if "no_index" in quirks else {"index": 0 if "one_index" in quirks else index}
    head = {**place, "type": "function", **({} if "no_ids" in quirks else {"id": call.id})}
    if "signed_calls" in quirks and index == 0:
        head["extra_content"] = {"google": {"thought_signature": f"signed-{call.id}"}}
    if {"no_index", "one_index", "object_arguments"} & set(quirks):
        arguments = json.loads(call.args) if "object_arguments" in quirks else call.args
        return [{**head, "function": {"name": call.tool, "arguments": arguments}}]
    if "repeated_names" in quirks:
        return [{**head, "function": {"name": call.tool, "arguments": piece}} for piece in [*halves(call.args), ""]]
    rest = [{**place, "function": {"arguments": piece}} for piece in halves(call.args)]
    return [{**head, "function": {"name": call.tool, "arguments": ""}}, *rest]


def _add(entry, message):
    if message["role"] == "tool":
        require(not entry.texts, "pairing", "a tool message must follow the message with its call")
        entry.results.append(answer_of(message["tool_call_id"], message["content"]))
        return
    require(not entry.texts and not entry.calls, "shape", "conversation roles must alternate")
    require(message.get("content") or message.get("tool_calls"), "empty", "a message must have content or tool_calls")
    require(message.get("tool_calls") != [], "empty", "tool_calls must not be an empty array")
    entry.texts += filter(None, [message.get("content")])
    entry.calls += [call_of(each["function"], each["id"]) for each in message.get("tool_calls", [])]
    entry.thinking += filter(None, [message.get("reasoning_content")])
