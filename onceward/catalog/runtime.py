"""A catalog in a running app: finds tools, shows them and learns from their use."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from onceward.base.errors import ConfigurationError, InvalidInputError, OncewardError
from onceward.base.serialization import as_json, clip, encode, plain, round_trip
from onceward.base.threads import run_sync
from onceward.catalog import store
from onceward.catalog.catalog import SEARCH_TOOLS, Catalog
from onceward.catalog.inventory import Inventory, InventoryItem, searchable
from onceward.catalog.listings import Listings
from onceward.catalog.mcp.config import MCPServer, settled
from onceward.catalog.refresh import CatalogRefresher, InventoryCache, RefreshJob, Source
from onceward.catalog.rules import combined, governed
from onceward.catalog.search import Hit, LintFinding, Uses, lint
from onceward.definitions.context import Context
from onceward.definitions.effects import ToolError
from onceward.definitions.messages import Message, Reply, Result, Turn
from onceward.definitions.tool import AnyTool
from onceward.definitions.toolbox import CALL_TOOL, CHANGES, NESTED, Credentials, ReconnectError
from onceward.ledger.database import Database

_NAMED = ("properties", "$defs", "definitions", "patternProperties")
_LITERAL = ("default", "const", "enum")
_DECORATION = ("$schema", "title")
_SHORTENED = "Shortened. Search for its exact name to see more."

MAX_QUERY = 500

_LOOK_BACK = 40

RESULT_BYTES = 18_000
SUGGESTION_BYTES = 7000

FIRST_WAIT = 20.0
"""Seconds to wait for a server's first listing. A server that has failed before gets one second."""

_LONGEST_QUERY = 2000
_SUGGESTED = 5
_TENANTS_KEPT = 64


class OpenCatalog:
    """A catalog on one app's ledger: what the hops call."""

    def __init__(self, catalog: Catalog, database: Database, credentials: Callable[[], Credentials | None]) -> None:
        self.catalog = catalog
        self._database = database
        self._credentials = credentials
        self._listings = Listings(database, credentials)
        servers = [settled(each) for each in catalog.servers]
        self.inventories = InventoryCache(
            database, catalog.tools, servers, catalog.rules, catalog._annotator, self._listings
        )
        self.refresher = CatalogRefresher(self.inventories, self._listings)
        self.declared = {each.name: each for each in servers}
        self._python = {name: item for item in self.inventories.python for name in item.tool.names}
        self._listed_here: set[MCPServer] = set()
        self._uses = lru_cache(_TENANTS_KEPT)(lambda tenant, version: Uses(store.load_uses(database, tenant)))

    def find(self, name: str, tenant: str, *, hidden: bool = False) -> AnyTool | None:
        item = self._item(name, tenant)
        return None if item is None or (item.hidden and not hidden) else _callable(item)

    def undo_of(self, tool: AnyTool, tenant: str) -> AnyTool | None:
        if tool.undo is None:
            return None
        if not isinstance(tool.undo, str):
            undo = governed(tool.undo, combined(self.catalog.rules, tool.undo.name))
        elif found := self.find(tool.undo, tenant, hidden=True):
            undo = found
        else:
            raise ConfigurationError(f"The undo of {tool.name!r} is {tool.undo!r}, and the catalog has no such tool.")
        tool.check_undo(undo)
        return undo

    def prepare(self, name: str, ctx: Context) -> None:
        if (server := self._server_of(name, ctx.tenant)) is None:
            return
        inventory, statuses = self.inventories.load(ctx.tenant)
        listed = server in statuses and statuses[server].version is not None
        if name in inventory.items and not self._newly_deployed(server):
            self.refresher.start_if_due({server: statuses[server]}, ctx.actor)
            return
        if server.connector and (credentials := self._credentials()):
            credentials.ensure(server.connector, ctx)  # With the run's own context, so that connecting wakes it.
        job = self._list(server, ctx, reuse=0.2)
        if not job.wait(FIRST_WAIT) and not listed:
            raise ToolError(f"The MCP server {server.name!r} has not listed its tools yet.", retry_after=10)
        if job.error and not listed:
            if isinstance(job.error, ReconnectError) and not server.connector and (credentials := self._credentials()):
                credentials.ensure(server.name, ctx)  # It has turned out to use OAuth.
            raise ToolError(str(job.error), retry=job.error.retry or isinstance(job.error, ReconnectError))

    def read(self, name: str, arguments: dict[str, Any], ctx: Context) -> Any:
        try:
            return self._read(name, arguments, replace(ctx, _scratch={NESTED: True}))
        except ToolError as error:
            if CHANGES not in ctx._scratch:
                raise
            # A ToolError that escaped a write's body would claim that the whole write did nothing.
            raise OncewardError(f"Reading {name!r:.200} failed during a write: {error}") from None

    def search(self, query: str, limit: int, ctx: Context, scopes: Collection[str]) -> dict[str, Any]:
        return self._matches(query, limit, ctx, scopes, RESULT_BYTES)

    def suggest(self, text: str, ctx: Context, scopes: Collection[str]) -> str | None:
        if not (tools := self._matches(text, _SUGGESTED, ctx, scopes, SUGGESTION_BYTES)["tools"]):
            return None
        lead = "[Tools] These may suit the task. Run one with call_tool, or find others with search_tools."
        return "\n".join([lead, *map(as_json, tools)])

    def observe(self, turn: Turn, ctx: Context) -> None:
        if pairs := list(_successful_queries(turn)):
            inventory, _ = self.inventories.load(ctx.tenant)
            for query, tool in pairs:
                if tool in inventory.items:
                    vector = inventory.index.query_vector(query)
                    store.record_use(self._database, ctx.tenant, ctx.run_id, query, tool, vector)

    def inventory(self, ctx: Context) -> tuple[Inventory, dict[str, str]]:
        """Return the tenant's inventory, and the servers that have never listed their tools, with the reason."""
        inventory, statuses = self.inventories.load(ctx.tenant)
        self.refresher.start_if_due({server: each for server, each in statuses.items() if each.version}, ctx.actor)
        new = [
            x
            for x in self.inventories.servers(ctx.tenant).values()
            if x not in statuses or not statuses[x].version or self._newly_deployed(x)
        ]
        jobs = {server: self._list(server, ctx, reuse=0 if server.connector else 10) for server in new}
        for server, job in jobs.items():
            job.wait(1 if server in statuses and statuses[server].error else FIRST_WAIT)
        if jobs:
            inventory, statuses = self.inventories.load(ctx.tenant)
        missing = [server for server in jobs if server not in statuses or not statuses[server].version]
        return inventory, {each.name: str(jobs[each].error or "It has not answered yet.") for each in missing}

    def close(self) -> None:
        self.refresher.close()

    def _read(self, name: str, arguments: dict[str, Any], ctx: Context) -> Any:
        self.prepare(name, ctx)
        if (tool := self.find(name, ctx.tenant, hidden=True)) is None:
            raise ToolError(f"There is no tool {name!r:.200} in the catalog.")
        if tool.writes or tool.approvals:
            raise ToolError(f"{name!r} writes or needs approval, so ctx.read does not run it. See ToolRule(effect=).")
        try:
            args = tool.validate(round_trip(arguments))
        except InvalidInputError as error:
            raise ToolError(str(error)) from None
        return plain(run_sync(tool.invoke(ctx, args)))

    def _matches(self, query: str, limit: int, ctx: Context, scopes: Collection[str], room: int) -> dict[str, Any]:
        inventory, missing = self.inventory(ctx)
        query, allowed = query.strip()[:_LONGEST_QUERY], inventory.within(scopes)
        uses = self._uses(ctx.tenant, store.uses_version(self._database, ctx.tenant))
        hits = inventory.index.search(query, limit, uses=uses, allowed=allowed)
        if "." in query:
            hits = [hit for hit in hits if hit.name == query] or hits
        rest: dict[str, Any] = {}
        if advice := inventory.index.advice(query, hits, allowed=allowed):
            rest["advice"] = clip(advice, 1000)
        if missing:
            rest["unavailable"] = {name: clip(why, 200) for name, why in list(missing.items())[:10]}
        return {"tools": _format_hits(hits, inventory, room - len(encode(rest)))} | rest

    def _item(self, name: str, tenant: str) -> InventoryItem | None:
        if (server := self._server_of(name, tenant)) is None:
            return self._python.get(name)
        inventory, statuses = self.inventories.load(tenant)
        if server not in statuses or statuses[server].version is None:
            raise ToolError(f"The MCP server {server.name!r} has not listed its tools yet.", retry=True)
        return inventory.items.get(name)

    def _server_of(self, name: str, tenant: str) -> MCPServer | None:
        server = self.declared.get(name.partition(".")[0]) if "." in name else None
        return server and self._listings.as_reached_by(server, tenant)

    def _newly_deployed(self, server: MCPServer) -> bool:
        """Whether an in-process server is still unlisted here. A deploy may have outdated its stored listing."""
        return server.server is not None and server not in self._listed_here

    def _list(self, server: MCPServer, ctx: Context, reuse: float) -> RefreshJob:
        job = self.refresher.start(server, ctx.tenant, ctx.actor, reuse=reuse)
        if server.server is not None and job.wait(FIRST_WAIT) and not job.error:
            self._listed_here.add(server)
        return job


def _callable(item: InventoryItem) -> AnyTool:
    if item.fault:
        raise ToolError(f"{item.entry.name!r} cannot be called: {item.fault}.")
    return item.tool


@dataclass(frozen=True)
class Refreshed:
    source: str
    """A server's name, or "Python tools"."""
    tools: int
    """How many are stored now. After an error, they are those of the last listing."""
    error: str | None


def refresh(opened: OpenCatalog, ctx: Context) -> list[Refreshed]:
    """Lists and indexes every source at once, and waits for them all."""
    sources: list[Source] = [
        *opened.inventories.servers(ctx.tenant).values(),
        *([None] if opened.catalog.tools else []),
    ]
    jobs = [opened.refresher.start(source, ctx.tenant, ctx.actor, force=True) for source in sources]
    report = []
    for source, job in zip(sources, jobs, strict=True):
        job.done.wait()
        count = len(opened.inventories.items_of(source, ctx.tenant))
        error = str(job.error) if job.error else job.index_error
        report.append(Refreshed(source.name if source else "Python tools", count, error))
    return report


def findings(opened: OpenCatalog, ctx: Context) -> list[LintFinding]:
    """Lint what the servers list now, so that a description which was just corrected is seen."""
    for job in [
        opened.refresher.start(each, ctx.tenant, ctx.actor) for each in opened.inventories.servers(ctx.tenant).values()
    ]:
        job.listed.wait()
    inventory, missing = opened.inventory(ctx)
    found = [LintFinding(name, why, "Fix it, and run `onceward tools refresh`.") for name, why in missing.items()]
    for name, item in inventory.items.items():
        if item.fault and not item.hidden:
            found.append(LintFinding(name, f"It cannot be called: {item.fault}.", "Fix it on its server, or hide it."))
    for pattern in dict.fromkeys(rule.pattern for rule in opened.catalog.rules):
        if pattern.partition(".")[0] not in missing and not any(fnmatchcase(x, pattern) for x in inventory.items):
            found.append(LintFinding(pattern, "This rule matches no tool.", "Correct its pattern, or remove it."))
    return [*found, *lint(searchable(inventory.items.values()))]


def _format_hits(hits: Sequence[Hit], inventory: Inventory, room: int) -> list[dict[str, Any]]:
    """Format hits in `room` bytes. The best may take half, and each later one half of what the others can spare."""
    shown: list[dict[str, Any]] = []
    least = room // 2 // max(len(hits), 1)
    for later, hit in zip(reversed(range(len(hits))), hits, strict=True):
        share = least + (room - least * (later + 1)) // (2 if later else 1)
        forms = _forms(inventory.items[hit.name], hit.weak)
        if form := next((each for each in forms if len(encode(each)) < share), None):
            shown.append(form)
            room -= len(encode(form)) + 1
    return shown


def _forms(item: InventoryItem, weak: bool) -> Iterator[dict[str, Any]]:
    """Yield ever shorter descriptions of a tool, the fullest first."""
    entry, tool = item.entry, item.tool
    marks = {"use_when": clip(" ".join(entry.use_when), 500), "writes": tool.writes, "weak_match": weak}
    marks["may_need_approval"] = bool(tool.approvals)
    head = {"name": entry.name, "description": entry.description} | {key: x for key, x in marks.items() if x}
    yield head | {"input_schema": _trimmed(entry.schema, None)}
    for words, each in ((1000, 200), (300, 0)):
        head |= {"description": clip(entry.description, words), "note": _SHORTENED}
        yield head | {"input_schema": _trimmed(entry.schema, each)}
    properties = entry.schema.get("properties", {})
    outline = {
        name: {"type": x["type"]} if isinstance(x, dict) and "type" in x else {} for name, x in properties.items()
    }
    yield head | {"input_schema": {"properties": outline, "required": entry.schema.get("required", [])}}
    yield head
    yield head | {"description": clip(entry.description, 80)}


def _trimmed(schema: Any, length: int | None) -> Any:
    if isinstance(schema, list):
        return [_trimmed(each, length) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            kept[key] = {name: _trimmed(each, length) for name, each in value.items()}
        elif key in ("description", "examples") and length is not None:
            if length and isinstance(value, str):
                kept[key] = clip(value, length)
        elif key not in _DECORATION:
            kept[key] = value if key in _LITERAL else _trimmed(value, length)
    return kept


def _successful_queries(turn: Turn) -> Iterator[tuple[str, str]]:
    """Query and tool, for each call of the last reply that worked. A call by name, from code, has no query."""
    recent = turn.messages[-_LOOK_BACK - len(turn.results) :]
    last = next((at for at in reversed(range(len(recent))) if isinstance(recent[at], Reply)), None)
    if last is None or not isinstance(reply := recent[last], Reply):
        return
    chosen = {call.id for call in reply.calls if call.tool == CALL_TOOL}
    earlier = [each for each in recent[:last] if isinstance(each, Result)]
    for tool in dict.fromkeys(each.tool for each in turn.results if each.id in chosen and each.status == "done"):
        queries = list(_searches_for(tool, earlier))
        if turn.number == 1 and isinstance(task := turn.messages[0], Message):
            queries.append(task.text)
        yield from ((query, tool) for query in queries if query.strip() and len(query) <= MAX_QUERY)


def _searches_for(tool: str, earlier: Sequence[Result]) -> Iterator[str]:
    """Yield the query that ranked the tool best, and the one before it if that found only weak matches."""
    since = max((at for at, each in enumerate(earlier) if each.tool == tool and each.status == "done"), default=-1)
    searches = [x for x in earlier[since + 1 :] if x.tool == SEARCH_TOOLS and x.status == "done"]
    names = [[each["name"] for each in search.value["tools"]] for search in searches]
    if found := [(listed.index(tool), -at) for at, listed in enumerate(names) if tool in listed]:
        at = -min(found)[1]
        yield searches[at].args["query"]
        if at and "advice" in searches[at - 1].value:
            yield searches[at - 1].args["query"]
