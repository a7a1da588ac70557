"""The rules that hold for every provider, checked on the neutral view."""

import hashlib
import json
import re

from tests.support.providers.script import Entry, require

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def entry_for(entries, role, wire):
    """The entry that a message on the wire belongs to."""
    if not entries or entries[-1].role != role:
        entries.append(Entry(role))
    entries[-1].wire.append(wire)
    return entries[-1]


def check(request):
    entries = request.messages
    require(entries and entries[0].role == "user", "shape", "the first message must use the user role")
    require(request.body.get("tools") != [], "shape", "tools must not be an empty array")
    require(request.tools or "tool_choice" not in request.body, "shape", "tool_choice is only allowed with tools")
    calls = [call for entry in entries for call in entry.calls]
    for name in [*request.tools, *(call.tool for call in calls)]:
        require(_NAME.fullmatch(name), "tool_name", f"name {name!r} should match pattern '^{_NAME.pattern}$'")
    require(len(set(request.tools)) == len(request.tools), "tool_name", "tool names must be unique")
    ids = [call.id for call in calls]
    require(all(map(_NAME.fullmatch, ids)), "ids", f"call ids should match pattern '^{_NAME.pattern}$'")
    require(len(set(ids)) == len(ids), "ids", "call ids must be unique")
    require(all(isinstance(call.args, dict) for call in calls), "shape", "a call's input should be an object")
    for before, entry in zip([Entry(""), *entries], [*entries, Entry("")], strict=True):
        asked, answered = sorted(call.id for call in before.calls), sorted(each.id for each in entry.results)
        require(asked == answered, "pairing", f"the calls {asked} are followed by results for {answered}")
    require(not re.search("[\0\ud800-\udfff]", request.text), "characters", "the request body is not valid text")


def check_arrays(schema):
    """For OpenAI's two formats."""
    if isinstance(schema, dict):
        is_array = schema.get("type") in ("array", ["array", "null"])
        require(not is_array or isinstance(schema.get("items"), dict), "schema", "array schema missing items")
        schema = [value for name, value in schema.items() if name != "default"]
    for each in schema if isinstance(schema, list) else ():
        check_arrays(each)


def prefix(request, length):
    """A digest of all that a thought at this position is bound to. Cache marks may move."""
    parts = [
        request.model,
        request.system,
        request.body.get("tools"),
        [each.wire for each in request.messages[:length]],
    ]
    return _digest(_unmarked(parts))


def sign(prefix, thought):
    return _digest([prefix, thought])


def check_thinking(request, issued, organization):
    """`issued` has the signatures that were sent along with a call, by prefix and call id."""
    for position, entry in enumerate(request.messages):
        if not entry.thinking and not any(call.id in issued for call in entry.calls):
            continue
        bound = organization + prefix(request, position)
        valid = [sign(bound, thought) for thought in entry.thinking]
        detail = (
            f"messages.{position}: invalid signature in thinking block: it or the conversation before it has changed"
        )
        require(entry.signatures == valid, "thinking", detail)
        for call in entry.calls:
            expected = issued.get(call.id, {}).get(bound, valid)
            require(expected == valid, "thinking", f"messages.{position}: thinking blocks cannot be modified")


def _unmarked(value):
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key != "cache_control"}
    return [_unmarked(item) for item in value] if isinstance(value, list) else value


def _digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
