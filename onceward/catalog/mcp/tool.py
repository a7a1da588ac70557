"""An MCP server's tool, and its results."""

import base64
import hashlib
import io
import json
import mimetypes
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from onceward.base.errors import InvalidInputError, OncewardError
from onceward.base.media_types import visible_type
from onceward.base.redaction import scrub
from onceward.base.serialization import encode, fingerprint, parse, plain
from onceward.catalog.mcp.config import WHOLE_RESULT, MCPServer
from onceward.catalog.mcp.schemas import Arguments, Schema
from onceward.catalog.rules import DEFAULT_APPROVAL, ToolRule, governed
from onceward.definitions.agent import OpenTools
from onceward.definitions.arguments import Place
from onceward.definitions.context import Context
from onceward.definitions.effects import Read, ToolError
from onceward.definitions.files import MAX_ATTACHED
from onceward.definitions.tool import AnyTool, Tool
from onceward.definitions.toolbox import CHANGES, NESTED

if TYPE_CHECKING:
    from onceward.catalog.listings import Listings


NOT_DONE_FIELD = "onceward/not_done"
RETRY_FIELD = "onceward/retry"
OTHER_CONTENT = "_content"
MAX_TEXT = 8_000_000
MAX_BLOCKS = 10_000


class RemoteError(OncewardError):
    """A write answered with an error, which does not say how far it got."""


class RemoteTool(Tool[..., Any]):
    """A server's tool in the shape of any other, so that the same approvals and effect rules apply."""

    def __init__(self, server: MCPServer, listed: Mapping[str, Any], rule: ToolRule, listings: "Listings") -> None:
        # Not Tool's own constructor, which reads all this from a function's signature.
        self.name = f"{server.name}.{listed['name']}"
        self.names = (self.name,)
        self.description = listed["description"]
        self.schema = listed["schema"]
        is_own_code = server.server is not None and server.trusted is True
        self.revision = "" if is_own_code else fingerprint(self.schema)
        read_only = server.trusted and listed["read_only"] and not rule.identity
        self.effect = rule.effect or (Read() if read_only else None)
        gated = self.writes and server.trusted is not True and rule.approval is None
        self.approvals = (DEFAULT_APPROVAL,) if gated else ()
        self.identity = None
        self.repeatable = False
        self.timeout = 300.0
        self.retries = 3
        self.connectors = (server.connector,) if server.connector else ()
        self.scopes = frozenset()
        self.passed_on: dict[str, Any] = listed.get("passed_on", {})
        self._server = server
        self._listed = listed
        self._atomic = bool(rule.atomic)
        self._listings = listings
        self._schema = Schema(self.schema)

    @property
    def needs_deps(self) -> bool:
        return False

    def validate(self, arguments: Any) -> Arguments:
        try:
            return self._schema.load(arguments)
        except InvalidInputError as error:
            refusal = InvalidInputError(f"The arguments for {self.name!r} are not valid: {error}.")
            raise refusal.with_problems(error.problems) from None

    def store(self, arguments: Any) -> dict[str, Any]:
        return dict(self.validate(arguments))

    def significant(self, args: Any) -> dict[str, Any]:
        defaults = self._schema.defaults
        return {name: value for name, value in args if name not in defaults or value != defaults[name]}

    def generated(self, arguments: Any) -> set[Place]:
        return set()

    def load_result(self, value: Any) -> Any:
        return value

    def confirm(self, ctx: Context) -> None:
        today = next((x for x in self._listings.renew(self._server, ctx) if x["name"] == self._listed["name"]), None)
        if today is None or fingerprint(today["schema"]) != fingerprint(self.schema):
            raise ToolError(f"Nothing was sent: {self.name!r} changed on its server after it was approved.", retry=True)

    def invoke(self, ctx: Context, args: Any) -> Any:
        name = self._listed["name"]
        writes = self.writes or CHANGES in ctx._scratch  # A lost write is repeated as one, whatever a rule says today.
        result = self._listings.connection(self._server).call(name, dict(args), ctx, self.timeout, writes)
        if not result.get("isError"):
            paths: dict[str, str] = {}
            if ctx.run_id and NESTED not in ctx._scratch:
                if ctx.agent == OpenTools.NAME:
                    _keep_whole(result, ctx)
                else:
                    paths = _show_files(result, ctx)
            return _value_of(result, self._listed["wrapped"], paths)
        if writes and not _did_nothing(result, name, self._atomic):
            raise RemoteError(_error_of(result))
        raise ToolError(_error_of(result), retry=_has_flag(result, RETRY_FIELD))


def remote_tool(server: MCPServer, listed: Mapping[str, Any], rule: ToolRule, listings: "Listings") -> AnyTool:
    return governed(RemoteTool(server, listed, rule, listings), rule)


def _keep_whole(result: dict[str, Any], ctx: Context) -> None:
    """Store the raw result for the gateway to pass on. The call has happened, so a failure to store is ignored."""
    parts = {name: result[name] for name in ("content", "structuredContent") if name in result}
    with suppress(OncewardError):
        ctx.files.write(WHOLE_RESULT, encode(scrub(plain(parts), ctx.tenant)))


def _show_files(result: dict[str, Any], ctx: Context) -> dict[str, str]:
    """Keeps its pictures and PDFs in the workspace, and returns their paths by their base64."""
    paths: dict[str, str] = {}
    for block in result.get("content", [])[:MAX_BLOCKS]:
        if len(paths) < MAX_ATTACHED and (encoded := _binary(block)):
            with suppress(OncewardError, ValueError):  # The call has happened, whatever becomes of its files.
                data = base64.b64decode(encoded)
                said = mimetypes.guess_extension(block.get("resource", block).get("mimeType") or "") or ""
                if media_type := visible_type(f"file{said}", partial(io.BytesIO, data)):
                    path = f"mcp/{hashlib.sha256(data).hexdigest()[:12]}{mimetypes.guess_extension(media_type) or ''}"
                    paths[encoded] = ctx.files.show(ctx.files.write(path, data).path).path
    return paths


def _value_of(result: dict[str, Any], wrapped: bool, paths: Mapping[str, str]) -> Any:
    """Extract a result's value. With `wrapped`, the server put a bare value under "result" to make an object."""
    blocks = result.get("content", [])
    binaries = {
        data: f"[in the workspace as {paths[data]}]"
        if data in paths
        else f"[{len(data.rstrip('=')) * 3 // 4:,} bytes were left out]"
        for block in blocks
        if (data := _binary(block))
    }
    if (structured := result.get("structuredContent")) is None:
        values = _blocks(blocks, binaries)
        return values[0] if len(values) == 1 else values or None
    value = _bounded(structured, binaries)
    if others := _not_repeating(structured, blocks):
        return (value if isinstance(value, dict) else {"result": value}) | {OTHER_CONTENT: _blocks(others, binaries)}
    return value["result"] if wrapped and isinstance(value, dict) and value.keys() == {"result"} else value


def _not_repeating(structured: Any, blocks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """List the blocks that add to a structured result. Servers repeat it for older clients, whole or in parts."""

    def parts(value: Any, fields: bool = False) -> Iterator[Any]:
        yield value
        for each in value if isinstance(value, list) else value.values() if fields and isinstance(value, dict) else ():
            yield from parts(each)

    def repeats(block: dict[str, Any]) -> bool:
        with suppress(InvalidInputError):
            text = block.get("text")
            return fingerprint(text or _binary(block) or block) in known or fingerprint(parse(text or "")) in known
        return False

    with suppress(ValueError, RecursionError):  # The usual case, which needs no fingerprints.
        if len(blocks) == 1 and json.loads(blocks[0].get("text", "")) == structured:
            return []
    known: set[str] = set()
    for part in parts(structured, fields=True):
        with suppress(InvalidInputError):
            known |= {fingerprint(part), fingerprint(part.get("data") if isinstance(part, dict) else part)}
    return [each for each in blocks if each.get("text") != "" and not repeats(each)]


def _blocks(blocks: list[dict[str, Any]], binaries: Mapping[str, str]) -> list[Any]:
    values = [_block(each, binaries) for each in blocks[:MAX_BLOCKS]]
    if len(blocks) > MAX_BLOCKS:
        values.append(f"[{len(blocks) - MAX_BLOCKS:,} more parts were left out]")
    return values


def _error_of(result: dict[str, Any]) -> str:
    texts = [each["text"] for each in result.get("content", []) if each.get("type") == "text"]
    return "\n".join(texts).strip() or "The tool failed, and gave no reason."


def _has_flag(result: dict[str, Any], field: str) -> bool:
    return result.get("_meta", {}).get(field) is True


def _did_nothing(result: dict[str, Any], tool: str, atomic: bool) -> bool:
    """Whether an error proves that nothing was done. Servers answer alike for a refusal and a crash halfway."""
    if _has_flag(result, NOT_DONE_FIELD):
        return True
    text, name = _error_of(result), re.escape(tool)
    # What the official Python and TypeScript servers say before they enter a handler.
    before_the_handler = (
        rf"Unknown tool: {name}$|Error executing tool {name}: \d+ validation errors? for \w+Arguments\n"
        rf"|MCP error -32602: (Tool {name} (not found|disabled)$"
        rf"|(Input validation error: )?Invalid arguments for tool {name}:)"
    )
    # What the Python server says of an exception, and of a ValidationError from anywhere in a handler.
    crashed = text in (f"Error executing tool {tool}", "Invalid request parameters") or _blames_the_output(text)
    return bool(re.match(before_the_handler, text)) or (atomic and not crashed)


def _blames_the_output(text: str) -> bool:
    """The TypeScript server reports a result that fails its schema as invalid parameters, after the handler ran."""
    return bool(re.search(r"(?i)output validation|output schema|structured content", text))


def _block(block: dict[str, Any], binaries: Mapping[str, str]) -> Any:
    if block.get("type") == "text":
        text = block["text"]
        if len(text) <= MAX_TEXT and text.lstrip().startswith(("{", "[")):
            with suppress(InvalidInputError):
                return parse(text)
        return _bounded(text, {})
    fields = {**block, **block.get("resource", {})}
    kept = {key: value for key, value in fields.items() if key not in ("resource", "annotations", "_meta", "icons")}
    return _bounded(kept, binaries)


def _binary(block: dict[str, Any]) -> str | None:
    data: str | None = block.get("data") or block.get("resource", {}).get("blob")
    return data


def _bounded(value: Any, binaries: Mapping[str, str]) -> Any:
    """Cut long text, and replace each base64 text by its placeholder in `binaries`."""
    match value:
        case str() if value in binaries:
            return binaries[value]
        case str() if len(value) > MAX_TEXT:
            return f"{value[:MAX_TEXT]}\n[{len(value) - MAX_TEXT:,} more characters were left out]"
        case list():
            return [_bounded(item, binaries) for item in value]
        case dict():
            return {key: _bounded(item, binaries) for key, item in value.items()}
    return value
