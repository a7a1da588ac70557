"""The declaration of a catalog, and the two tools through which a model uses it. Each app opens it on its ledger."""

import json
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from onceward.base.errors import ConfigurationError, InvalidInputError, choices
from onceward.base.names import DEFAULT_TENANT
from onceward.base.serialization import clip, parse
from onceward.catalog.inventory import Annotations, Annotator, entry_of, python_items, searchable
from onceward.catalog.listings import checked, outside_a_run
from onceward.catalog.mcp.config import MCPServer, offers, settled
from onceward.catalog.rules import DEFAULT_APPROVAL, ToolRule, approvals_of, combined, governed
from onceward.catalog.search import Embedder, Entry, Hit, Index, embedder_of
from onceward.catalog.search.embedders import load_numpy
from onceward.definitions.approval import Approval
from onceward.definitions.context import Context
from onceward.definitions.effects import Read, ToolError
from onceward.definitions.messages import Model
from onceward.definitions.tool import AnyTool, Tool
from onceward.definitions.toolbox import CALL_TOOL, Toolbox

SEARCH_TOOLS = "search_tools"

_EXAMPLE = '{"name": ..., "description": ..., "input_schema": ...}'

logger = logging.getLogger("onceward")


class Catalog(Toolbox):
    """Tools that a model finds by search, so that their schemas stay out of its prompt.

    Args:
        sources: Python tools and `MCPServer`s.
        rules: Hints, effects, approvals and scopes, by name or pattern.
        embedder: "local", "local:MODEL", "openai:MODEL" or an `Embedder`, to search by meaning as well as by words.
        query_model: A model, or its name, that writes likely queries for each tool when it is indexed.
    """

    def __init__(
        self,
        sources: Sequence[AnyTool | MCPServer] = (),
        *,
        rules: Sequence[ToolRule] = (),
        embedder: Embedder | str | None = None,
        query_model: Model | str | None = None,
    ) -> None:
        if not isinstance(sources, Sequence) or not all(isinstance(each, Tool | MCPServer) for each in sources):
            raise ConfigurationError("Catalog takes a list of @tool functions and onceward.catalog.MCPServer(...).")
        if not isinstance(rules, Sequence) or not all(isinstance(each, ToolRule) for each in rules):
            raise ConfigurationError("Catalog needs rules=[ToolRule(...)].")
        if not isinstance(query_model, Model | str | None):
            raise ConfigurationError(f"Catalog has the query_model {query_model!r:.80}. Give a name or a Model.")
        self.tools = tuple(each for each in sources if isinstance(each, Tool))
        self.servers = tuple(each for each in sources if isinstance(each, MCPServer))
        self.rules = tuple(rules)
        self._annotator = Annotator(embedder_of(embedder), query_model)
        if embedder is not None:
            load_numpy()  # Indexing runs in the background, where its absence would only be logged.
        self._described: list[Entry] = []
        self._check()

    @classmethod
    def from_jsonl(
        cls, path: str | Path, embedder: Embedder | str | None = None, *, query_model: Model | str | None = None
    ) -> Self:
        """Load a catalog for trying search. Each line has a `name`, a `description` and an `input_schema`."""
        catalog = cls(embedder=embedder, query_model=query_model)
        catalog._described = _read_entries(Path(path).expanduser())
        return catalog

    def search(self, query: str, k: int = 5) -> list[Hit]:
        """The best matches, without an app: the first search lists and indexes everything, in memory."""
        return self._index.search(query, k)

    def offered(self, scopes: Collection[str]) -> list[AnyTool]:
        if self._described:
            raise ConfigurationError("A catalog from a JSONL file has nothing to call. Give the agent Catalog([...]).")
        servers = [each.name for each in self.servers if not self._hides_all_of(each)]
        if not servers and all(combined(self.rules, each.name).hidden for each in self.tools):
            return []  # A model takes a search that finds nothing to mean that the task cannot be done.
        return _meta_tools(servers, scopes)

    def approvals(self) -> Iterator[tuple[str, Approval]]:
        for tool in self.tools:
            yield from ((f"Tool {tool.name!r}", each) for each in tool.approvals)
        for rule in self.rules:
            yield from ((f"The rule for {rule.pattern!r}", each) for each in approvals_of(rule))
        for server in self.servers:
            if server.trusted is not True and not self._covered_by_rules(server):
                instead = f"ToolRule('{server.name}.*', approval=...) chooses another role"
                yield f"The MCP server {server.name!r} is not trusted ({instead}), so its policy", DEFAULT_APPROVAL

    def undos(self) -> list[AnyTool | str]:
        return [*(x.undo for x in self.tools if x.undo), *(x.undo for x in self.rules if x.undo)]

    def _rules_for(self, server: MCPServer) -> list[ToolRule]:
        """List the rules that may match a tool of this server, whatever it lists."""
        elsewhere = tuple(f"{each.name}." for each in self.servers if each is not server)
        return [each for each in self.rules if not each.pattern.startswith(elsewhere)]

    def _hides_all_of(self, server: MCPServer) -> bool:
        """Whether the rules hide every tool of the server. The last rule wins, so a later one may unhide a tool."""
        deciding = [x for x in self._rules_for(server) if x.hidden is False or (x.hidden and _matches_all(x, server))]
        return bool(deciding and deciding[-1].hidden)

    def _covered_by_rules(self, server: MCPServer) -> bool:
        """Whether the rules keep every tool that the server could ever list from the default approval."""
        rules = self._rules_for(server)
        catch_alls = [each for each in rules if _matches_all(each, server)]
        writes = any((x.identity or not isinstance(x.effect, Read | None)) and x.approval is None for x in rules)
        return any(x.approval is not None or (isinstance(x.effect, Read) and not writes) for x in catch_alls)

    @cached_property
    def _index(self) -> Index:
        entries = [*self._described, *searchable(python_items(self.tools, self.rules))]
        entries += [entry for server in self.servers for entry in self._entries_of(settled(server))]
        annotations: Annotations = {}
        self._annotator.add(entries, annotations)
        entries = self._annotator.with_queries(entries, annotations)
        return Index(entries, self._annotator.embedder, self._annotator.vectors(entries, annotations))

    def _entries_of(self, server: MCPServer) -> Iterator[Entry]:
        from onceward.catalog.mcp.client import ServerConnection

        connection = ServerConnection(server, lambda: None)
        try:
            for listed in checked(connection.tools(outside_a_run(DEFAULT_TENANT))):
                rule = combined(self.rules, f"{server.name}.{listed['name']}")
                if offers(server, listed["name"]) and not rule.hidden and not listed["fault"]:
                    yield entry_of(rule.pattern, listed["description"], listed["schema"], rule)
        except ToolError as error:
            logger.warning("The tools of %r could not be listed: %s", server.name, error)
        finally:
            connection.close()

    def _check(self) -> None:
        servers = [each.name for each in self.servers]
        tools = [name for each in self.tools for name in each.names]
        for kind, names in (("servers", servers), ("tools", [*tools, SEARCH_TOOLS, CALL_TOOL])):
            for name in (name for name, count in Counter(names).items() if count > 1):
                raise ConfigurationError(f"The catalog has two {kind} named {name!r}. Rename one.")
        # A rule that matches nothing would leave unguarded the tool that it was meant for.
        for pattern in (each.pattern for each in self.rules):
            start = pattern.partition(".")[0]
            reaches_a_server = "*" in start or any("." in pattern and fnmatchcase(each, start) for each in servers)
            if not reaches_a_server and not any(fnmatchcase(each.name, pattern) for each in self.tools):
                known = [*(each.name for each in self.tools), *(f"{each}.*" for each in servers)]
                raise ConfigurationError(f"The rule for {pattern!r} can match no tool. {choices(pattern, known)}")
        self._check_undos(servers)

    def _check_undos(self, servers: Sequence[str]) -> None:
        """Check the Python tools' undos. A server's schemas are unknown until listed, so are checked at each call."""
        ruled = {name: governed(x, combined(self.rules, x.name)) for x in self.tools for name in x.names}
        for name in (each for each in self.undos() if isinstance(each, str) and each not in ruled):
            if "." not in name or name.partition(".")[0] not in servers:
                raise ConfigurationError(f"The undo {name!r} is no tool of the catalog. {choices(name, ruled)}")
        for tool in ruled.values():
            if undo := ruled.get(tool.undo) if isinstance(tool.undo, str) else tool.undo:
                tool.check_undo(undo)


def _matches_all(rule: ToolRule, server: MCPServer) -> bool:
    return rule.pattern.endswith("*") and fnmatchcase(f"{server.name}.", rule.pattern)


def _meta_tools(servers: Sequence[str], scopes: Collection[str]) -> list[AnyTool]:
    def search_tools(ctx: Context, query: str, limit: Annotated[int, Field(ge=1, le=20)] = 5) -> dict[str, Any]:
        """Find more tools, with their schemas, to run with call_tool. Search before you decide that there is none.

        Args:
            query: One thing that you want to do, in a few plain words; or a tool's exact name.
            limit: How many matches to return.
        """
        assert ctx._toolbox is not None
        return ctx._toolbox.search(query, limit, ctx, scopes)

    def call_tool(name: str, arguments: dict[str, Any] = {}) -> None:  # noqa: B006 (it is a schema, and never changed)
        """Run a tool that was suggested or that search_tools found.

        Args:
            name: The tool's exact name.
            arguments: An object that fits the tool's input_schema.
        """
        raise ToolError('Nothing was run. Call it as {"name": "the tool", "arguments": {...}}, and with nothing else.')

    search = Tool(search_tools, name=SEARCH_TOOLS, effect=Read())
    if servers:
        search.description += f" They come from: {clip(', '.join(servers), 600)}."
    return [search, Tool(call_tool, name=CALL_TOOL, effect=Read())]


def _read_entries(path: Path) -> list[Entry]:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise ConfigurationError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    entries: dict[str, Entry] = {}
    for place, row in _rows(text):
        try:
            entry = _entry(parse(row) if isinstance(row, str) else row)
            if entries.setdefault(entry.name, entry) != entry:
                raise InvalidInputError(f"an earlier one describes {entry.name!r:.80} differently")
        except InvalidInputError as error:
            raise ConfigurationError(f"{place} of {path} does not describe a tool: {error}.") from None
    if not entries:
        raise ConfigurationError(f"{path} describes no tool. Write each on a line, as {_EXAMPLE}.")
    return list(entries.values())


def _rows(text: str) -> list[tuple[str, Any]]:
    """Split a file into rows: its lines, or the items of one JSON array or of a saved `tools/list` answer."""
    with suppress(InvalidInputError):
        whole = parse(text)
        items = whole.get("tools") if isinstance(whole, dict) and "name" not in whole else whole
        if isinstance(items, list):
            return [(f"Item {number}", each) for number, each in enumerate(items, 1)]
    lines = (each.strip().lstrip("\ufeff") for each in re.split(r"\r\n?|\n", text))
    return [(f"Line {number}", line) for number, line in enumerate(lines, 1) if line]


def _entry(row: Any) -> Entry:
    if not isinstance(row, dict) or not isinstance(row.get("name"), str) or not row["name"]:
        raise InvalidInputError(f"write each as {_EXAMPLE}")
    description, hint = row.get("description") or "", row.get("use_when") or ""
    schema = row.get("input_schema") or row.get("inputSchema") or row.get("parameters") or {}
    if not isinstance(description, str) or not isinstance(hint, str) or not isinstance(schema, dict):
        raise InvalidInputError("its description and use_when must be text, and its input_schema an object")
    return Entry(row["name"], description, schema, (hint,) if hint else ())
