"""OpenAI's Responses API, with nothing stored."""

import json

from onceward.models import OpenAIModel, ToolCall
from tests.support.providers.framing import halves, named_event
from tests.support.providers.rules import check_arrays, entry_for
from tests.support.providers.script import REDACTED, Answer, Request, require

_INVALID = "invalid_request_error"
_ERRORS = {
    "rate_limit": (429, "tokens", "rate_limit_exceeded", "Rate limit reached on tokens per min (TPM)."),
    "overloaded": (503, "server_error", "server_is_overloaded", "Our servers are currently overloaded."),
    "server_error": (500, "server_error", "server_error", "The server had an error processing your request."),
    "bad_key": (401, _INVALID, "invalid_api_key", "Incorrect API key provided."),
    "quota": (429, "insufficient_quota", "insufficient_quota", "You exceeded your current quota."),
    "unknown_model": (404, _INVALID, "model_not_found", "The model does not exist or you do not have access to it."),
    "bad_request": (400, _INVALID, "invalid_value", "Invalid value."),
    "reasoning": (400, _INVALID, "invalid_encrypted_content", "The encrypted content gAAA could not be verified."),
    "overflow": (400, _INVALID, "context_length_exceeded", "Your input exceeds the context window of this model."),
}


def openai_error(kind, detail):
    status, type, code, message = _ERRORS[kind]
    return status, {"error": {"message": detail or message, "type": type, "param": None, "code": code}}, {}


def call_of(function, id):
    try:
        return ToolCall(function["name"], json.loads(function["arguments"]), id)
    except ValueError:
        return ToolCall(function["name"], function["arguments"], id)


def answer_of(id, text):
    return Answer(id, text.removeprefix("Error: "), text.startswith("Error: "))


class Responses:
    model_id = "gpt-6.2-sol"
    base_path = "/v1"
    call_prefix = "call_"
    mimetype = "text/event-stream"
    signs = True

    def model(self, id, **options):
        return OpenAIModel(id, **options)

    def environment(self, url, key):
        return {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": key}

    def read(self, path, body):
        require(path == "/v1/responses" and body.get("stream"), "shape", f"no stream is served at {path}")
        entries = []
        for item in body["input"]:
            role = item.get("role") or ("user" if item["type"] == "function_call_output" else "assistant")
            _add(entry_for(entries, role, item), item)
        for entry in entries:
            require(
                entry.wire[-1].get("type") != "reasoning", "thinking", "reasoning lacks its required following item"
            )
        check_arrays(body.get("tools"))
        tools = [each.get("name", each["type"]) for each in body.get("tools", [])]
        return Request(body["model"], body.get("instructions", ""), tools, entries, body)

    def frame(self, event):
        return named_event(event)

    def error(self, kind, detail):
        return openai_error(kind, detail)

    def error_frame(self, body, headers):
        error = {name: body["error"][name] for name in ("code", "message")}
        return named_event({"type": "response.failed", "response": {"status": "failed", "error": error}})

    def events(self, say, signatures):
        items = list(_items(say, signatures))
        events = [{"type": "response.created", "response": {"id": "resp_1", "status": "in_progress", "output": []}}]
        for index, item in enumerate(items):
            begun = item | {"encrypted_content": "partial"} if item["type"] == "reasoning" else item
            events.append({"type": "response.output_item.added", "output_index": index, "item": begun})
            if item.get("id") == "msg_1" and not say.refused:
                events += [{"type": "response.output_text.delta", "delta": piece} for piece in halves(say.text)]
            events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        usage = say.usage
        cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
        reason = say.stop or ("max_output_tokens" if say.truncated else None)
        response = {
            "id": "resp_1",
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": items,
            "usage": {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "input_tokens_details": cached,
            },
        }
        return events, [{"type": f"response.{response['status']}", "response": response}]


def _items(say, signatures):
    for thought, signature in zip(say.thinking, signatures, strict=True):
        summary = [] if thought == REDACTED else [{"type": "summary_text", "text": thought}]
        yield {"type": "reasoning", "id": f"rs_{signature}", "summary": summary, "encrypted_content": signature}
    yield from say.blocks
    if say.text or say.refused:
        part = {"type": "refusal", "refusal": say.text} if say.refused else {"type": "output_text", "text": say.text}
        yield {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    for call in say.calls:
        fields = {"call_id": call.id, "name": call.tool, "arguments": call.args}
        yield {"type": "function_call", "id": f"fc_{call.id}", "status": "completed", **fields}


def _add(entry, item):
    match item.get("type", "message"):
        case "message":
            content = item["content"]
            require(content, "empty", "a message must have content")
            entry.texts.append(content if isinstance(content, str) else "".join(part["text"] for part in content))
        case "function_call":
            entry.calls.append(call_of(item, item["call_id"]))
        case "function_call_output":
            require(not entry.texts, "pairing", "a call's output must come before any message")
            entry.results.append(answer_of(item["call_id"], item["output"]))
        case "reasoning":
            entry.thinking.append(item["summary"][0]["text"] if item["summary"] else REDACTED)
            entry.signatures.append(item.get("encrypted_content"))
