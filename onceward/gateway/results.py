"""A call's result, or what it waits for, as an MCP tool result."""

import json
from typing import Any

from onceward.app.calls import UNDONE
from onceward.app.keyless import Answer
from onceward.base.errors import InvalidInputError
from onceward.base.serialization import as_text
from onceward.catalog.mcp.schemas import Schema, fault_in
from onceward.catalog.mcp.tool import NOT_DONE_FIELD, OTHER_CONTENT
from onceward.gateway.tools import GET_RESULT, REPEAT_CALL

_ENDINGS = {"denied": "Denied", "expired": "Nobody approved it in time", "not_run": "Not run"}


def error_result(text: str) -> dict[str, Any]:
    """An error result for a request that made no call."""
    return {"content": [_text(text)], "isError": True, "_meta": {NOT_DONE_FIELD: True}}


def value_result(value: Any) -> dict[str, Any]:
    structured = {"structuredContent": _encodable(value)} if isinstance(value, dict) else {}
    return {"content": [_text("Done." if value is None else as_text(value))], **structured}


def tool_result(answer: Answer, public_url: str | None, *, asked_again: bool = False) -> dict[str, Any]:
    """A call's state as a tool result. Anything but done is an error, so that no client takes a wait for a result."""
    result = answer.result
    meta: dict[str, Any] = {"onceward/call": result.id, "onceward/status": result.status}
    notes = [result.note] if result.note else []
    body: dict[str, Any]
    if answer.is_open:
        fetch = f'Then call {GET_RESULT} with {{"call": "{result.id}"}}. Asking again makes no second request.'
        body = {"content": [_text(f"{waiting_text(answer, public_url)} {fetch}")], "isError": True}
        meta |= {"onceward/link": link} if (link := _link(answer, public_url)) else {}
    elif result.undone:
        body, asked_again = {"content": [_text(UNDONE)], "isError": True}, False
        meta["onceward/undone"] = True
    elif result.status == "done":
        body = _done(answer)
    else:
        words = filter(None, [_ENDINGS.get(result.status), result.error])
        body = {"content": [_text(": ".join(words) or "It failed.")], "isError": True}
        meta[NOT_DONE_FIELD] = True
    if asked_again and result.status in ("done", "denied"):
        meta["onceward/repeated"] = True
        notes.append(
            f"No new call was made: this is the answer to the same call as you made earlier, which was "
            f"{result.status} at {answer.updated_at:%Y-%m-%d %H:%M:%S} UTC. If it is wanted once more, "
            f'call {REPEAT_CALL} with {{"call": "{result.id}"}}.'
        )
    return body | {"content": [*body["content"], *map(_text, notes)], "_meta": body.get("_meta", {}) | meta}


def waiting_text(answer: Answer, public_url: str | None) -> str:
    result, link = answer.result, _link(answer, public_url)
    where = f"Give the user this link: {link} ." if link else "Tell the user that it is in Onceward's inbox."
    if answer.approval_id:
        again = f" The same was done before, by {answer.repeats}, which has that result." if answer.repeats else ""
        return f"Not done yet: a person must approve this, and you cannot.{again} {where}"
    why = f" {result.error.rstrip('.')}." if result.error else ""
    if result.status == "unknown":
        return f"It is not known whether this took effect, so it is not sent again until a person says.{why} {where}"
    if set(result.waiting_for) <= {"timer"} and not (result.error and not result.waiting_for):
        return f"Not done yet: it is still under way.{why} Wait a little."
    return f"Not done yet: it is held.{why} {where}"


def _link(answer: Answer, public_url: str | None) -> str | None:
    """The console's page for the call. It carries no credential, because the client sees it."""
    page = f"approvals/{answer.approval_id}" if answer.approval_id else f"runs/{answer.result.run.id}"
    return public_url and f"{public_url}/{page}"


def _done(answer: Answer) -> dict[str, Any]:
    if answer.whole is not None:
        return dict(_encodable(answer.whole))
    value, schema = answer.result.json, answer.output_schema
    body = value_result(value)
    if schema is None:
        return body
    # The server's own answer is not at hand: a person, a look-up or another call gave this one.
    bare = {name: each for name, each in value.items() if name != OTHER_CONTENT} if isinstance(value, dict) else value
    for structured in (bare, {"result": bare}):
        if _fits(structured, schema):
            return body | {"structuredContent": _encodable(structured)}
    # Clients throw away a success that does not fit the schema, and would never show that it was done.
    lead = _text("It was done; do not repeat it. Only its result is missing, or is not in the tool's usual form.")
    return {"content": [lead, *body["content"]], "isError": True}


def _fits(value: Any, schema: dict[str, Any]) -> bool:
    try:
        return not fault_in(schema) and Schema(schema).load(value) is not None
    except InvalidInputError:
        return False


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": _encodable(text)}


def _encodable(value: Any) -> Any:
    """Replace lone surrogates, which the SDK cannot write: it would drop the connection."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode("utf-8", "replace"))
