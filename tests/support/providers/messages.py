"""Anthropic's Messages API, direct and on Bedrock."""

import base64
import json
import re

from onceward.models import AnthropicModel, ToolCall
from tests.support.providers.framing import amazon_frame, halves, named_event
from tests.support.providers.rules import entry_for
from tests.support.providers.script import REDACTED, Answer, Request, require

_ERRORS = {
    "rate_limit": (429, "rate_limit_error", "This request would exceed your organization's rate limit."),
    "overloaded": (529, "overloaded_error", "Overloaded"),
    "server_error": (500, "api_error", "Internal server error"),
    "bad_key": (401, "authentication_error", "invalid x-api-key"),
    "quota": (429, "rate_limit_error", "Your organization has reached its monthly limit."),
    "unknown_model": (404, "not_found_error", "model: not found"),
    "bad_request": (400, "invalid_request_error", "Extra inputs are not permitted"),
    "overflow": (400, "invalid_request_error", "prompt is too long: 200001 tokens > 200000 maximum"),
}
_BEDROCK_ERRORS = {
    "rate_limit": (429, "ThrottlingException", "Too many tokens, please wait before trying again."),
    "overloaded": (503, "ServiceUnavailableException", "Bedrock is unable to process your request."),
    "server_error": (500, "InternalServerException", "The system encountered an unexpected error."),
    "bad_key": (403, "UnrecognizedClientException", "The security token included in the request is invalid."),
    "quota": (400, "ServiceQuotaExceededException", "Your request exceeds the service quota for your account."),
    "unknown_model": (400, "ValidationException", "The provided model identifier is invalid."),
    "bad_request": (400, "ValidationException", "Extra inputs are not permitted"),
    "overflow": (400, "ValidationException", "Input is too long for requested model."),
}


class Messages:
    model_id = "claude-sonnet-5-5"
    base_path = ""
    call_prefix = "toolu_"
    mimetype = "text/event-stream"
    signs = True

    def model(self, id, **options):
        return AnthropicModel(id, **options)

    def environment(self, url, key):
        return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": key}

    def read(self, path, body):
        require(path == "/v1/messages" and body.get("stream"), "shape", f"no stream is served at {path}")
        return _request(body["model"], body)

    def frame(self, event):
        return named_event(event)

    def error(self, kind, detail):
        status, type, message = _ERRORS[kind]
        details = {"details": {"error_code": "enforced_spend_limit_reached"}} if kind == "quota" else {}
        return status, {"type": "error", "error": {"type": type, "message": detail or message, **details}}, {}

    def error_frame(self, body, headers):
        return named_event(body)

    def events(self, say, signatures):
        usage = say.usage
        counts = {
            "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": 1,
        }
        message = {"id": "msg_1", "type": "message", "role": "assistant", "content": [], "usage": counts}
        events = [{"type": "message_start", "message": message}, {"type": "ping"}]
        for index, (block, deltas) in enumerate(_blocks(say, signatures)):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        reason = (
            "refusal" if say.refused else "max_tokens" if say.truncated else "tool_use" if say.calls else "end_turn"
        )
        totals = {"input_tokens": None, "output_tokens": usage.output_tokens}
        ending = {"stop_reason": say.stop or reason, "stop_details": say.stop_details, "container": say.container}
        delta = {"type": "message_delta", "delta": ending, "usage": totals}
        return events, [delta, {"type": "message_stop"}]


class Bedrock(Messages):
    model_id = "global.anthropic.claude-sonnet-5-5"
    mimetype = "application/vnd.amazon.eventstream"

    def model(self, id, **options):
        return AnthropicModel(id, bedrock=True, region="us-east-1", **options)

    def environment(self, url, key):
        return {"ANTHROPIC_BEDROCK_BASE_URL": url, "AWS_BEARER_TOKEN_BEDROCK": key, "AWS_REGION": "us-east-1"}

    def read(self, path, body):
        route = re.fullmatch(r"/model/(.+)/invoke-with-response-stream", path)
        require(route and "anthropic_version" in body, "shape", f"no stream is served at {path}")
        require(not {"model", "stream", "cache_control"} & set(body), "shape", "Extra inputs are not permitted")
        if not re.search(r"claude-[a-z]+-(4-[7-9]|[5-9])", route[1]):
            require(body["anthropic_version"] == "bedrock-2023-05-31", "version", "Invalid API version")
        return _request(route[1], body)

    def frame(self, event):
        payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
        return amazon_frame({":message-type": "event", ":event-type": "chunk"}, payload)

    def error(self, kind, detail):
        status, type, message = _BEDROCK_ERRORS[kind]
        return status, {"message": detail or message}, {"x-amzn-errortype": type}

    def error_frame(self, body, headers):
        type = headers["x-amzn-errortype"]
        return amazon_frame({":message-type": "exception", ":exception-type": type[0].lower() + type[1:]}, body)


def _blocks(say, signatures):
    for thought, signature in zip(say.thinking, signatures, strict=True):
        if thought == REDACTED:
            yield {"type": "redacted_thinking", "data": signature}, []
        else:
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(thought)]
            deltas.append({"type": "signature_delta", "signature": signature})
            yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
    for block in say.blocks:
        yield block, []
    if say.text:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in halves(say.text)]
    for call in say.calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *halves(call.args)]]
        yield {"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}, deltas


def _request(model, body):
    require("max_tokens" in body, "shape", "max_tokens: Field required")
    system, tools, entries = _as_blocks(body.get("system", [])), body.get("tools", []), []
    blocks = system + tools
    for message in body["messages"]:
        content = _as_blocks(message["content"])
        require(content, "empty", "all messages must have non-empty content")
        require("thinking" not in content[-1]["type"], "shape", "the final block in a message cannot be thinking")
        for block in content:
            _add(entry_for(entries, message["role"], block), block)
        blocks += content
    for block in blocks:
        require(
            block.get("type") != "text" or block["text"].strip(), "empty", "text blocks must contain non-whitespace"
        )
    _check_server_tools(entries, body)
    marks = sum("cache_control" in each for each in [body, *blocks])
    require(marks <= 4, "shape", "a maximum of 4 blocks with cache_control may be provided")
    if entries and entries[-1].role == "assistant":
        paused = any(block["type"] == "server_tool_use" for block in entries[-1].wire)
        require(paused, "shape", "the conversation must end with a user message")
    return Request(model, "".join(each["text"] for each in system), [each["name"] for each in tools], entries, body)


def _check_server_tools(entries, body):
    running = {}
    for entry in entries:
        for block in entry.wire:
            require(block["type"] != "container", "shape", "Input tag 'container' does not match any expected tag")
            if block["type"] == "server_tool_use":
                running[block["id"]] = block["name"]
            running.pop(block.get("tool_use_id"), None)
            if entry.role == "user" and block["type"] != "tool_result":
                require(not running, "pairing", f"tool use {list(running)} was found without a corresponding result")
    if "code_execution" in running.values():
        require(body.get("container"), "container", "container_id is required when there are pending tool uses")


def _as_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _add(entry, block):
    match block["type"]:
        case "text":
            entry.texts.append(block["text"])
        case "tool_use":
            entry.calls.append(ToolCall(block["name"], block["input"], block["id"]))
        case "tool_result":
            require(not entry.texts, "pairing", "tool_result blocks must come before any text")
            require(
                block["content"] or not block.get("is_error"), "empty", "content cannot be empty if is_error is true"
            )
            entry.results.append(Answer(block["tool_use_id"], block["content"], block.get("is_error", False)))
        case "thinking" | "redacted_thinking":
            entry.thinking.append(block.get("thinking", REDACTED))
            entry.signatures.append(block.get("signature") or block.get("data"))
