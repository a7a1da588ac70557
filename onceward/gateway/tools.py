"""The tools that a client is shown: the open ones, and the gateway's own."""

import re
from collections.abc import Iterable
from typing import Any

from onceward.app.keyless import OpenTool
from onceward.base.serialization import fingerprint

MOST_LISTED = 40
"""A catalog with more tools is served through search."""

GET_RESULT, REPEAT_CALL, SEARCH_TOOLS, CALL_TOOL = "get_result", "repeat_call", "search_tools", "call_tool"

_LONGEST_NAME = 64
_CALL = {"call": {"type": "string", "description": "The id that an earlier answer gave."}}


def _own(name: str, description: str, properties: dict[str, Any], *, reads: bool) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": [*properties][:1], "additionalProperties": False}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": reads}}


OWN = {
    each["name"]: each
    for each in (
        _own(GET_RESULT, "Get the result of a call that was waiting. It sends nothing.", _CALL, reads=True),
        _own(
            REPEAT_CALL,
            "Have a finished call made once more, when that is really wanted. A person may have to agree.",
            _CALL,
            reads=False,
        ),
        _own(
            SEARCH_TOOLS,
            "Find tools, with their schemas, to run with call_tool. Search before you decide that there is none.",
            {
                "query": {"type": "string", "description": "One thing to do, in a few plain words; or a tool's name."},
                "limit": {"type": "integer", "minimum": 1, "maximum": 20, "default": 5},
            },
            reads=True,
        ),
        _own(
            CALL_TOOL,
            "Run a tool that search_tools found.",
            {
                "name": {"type": "string", "description": "The tool's exact name."},
                "arguments": {"type": "object", "description": "They must fit the tool's input_schema."},
            },
            reads=False,
        ),
    )
}


def by_listed_name(tools: Iterable[OpenTool]) -> dict[str, OpenTool]:
    """Map the tools by their listed names. Model providers refuse a dot, so `files.read` is listed as `files__read`.

    A name depends on no other tool's, so that a new tool cannot take over one that a client has already seen.
    """
    return {_listed_name(each): each for each in tools}


def _listed_name(tool: OpenTool) -> str:
    name = tool.name.replace(".", "__", 1)
    is_reversible = name.replace("__", ".", 1) == tool.name
    if is_reversible and name not in OWN and re.fullmatch(rf"[\w-]{{1,{_LONGEST_NAME}}}", name, re.ASCII):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[: _LONGEST_NAME - 9]}_{fingerprint(tool.name)[:8]}"


def listing(tools: list[OpenTool], *, is_whole: bool) -> list[dict[str, Any]]:
    """The tools to list. Clients list once, so while a server has not answered, search is offered for its tools."""
    searched = sum(each.in_catalog for each in tools) > MOST_LISTED
    shown = by_listed_name(each for each in tools if not (searched and each.in_catalog))
    own = [GET_RESULT, REPEAT_CALL, *([SEARCH_TOOLS, CALL_TOOL] if searched or not is_whole else [])]
    return [*(_described(name, each) for name, each in shown.items()), *(OWN[name] for name in own)]


def _described(name: str, tool: OpenTool) -> dict[str, Any]:
    # A client may run a read without asking its user, so this hint is Onceward's and not the server's.
    annotations = tool.passed_on.get("annotations", {}) | {"readOnlyHint": not tool.writes}
    described = {"name": name, "description": tool.description, "inputSchema": {**tool.schema, "type": "object"}}
    return tool.passed_on | described | {"annotations": annotations}
