"""A catalog's tools as search entries, with their embeddings and likely queries."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from onceward.base.serialization import fingerprint
from onceward.catalog.listings import Listings
from onceward.catalog.mcp.config import MCPServer, offers
from onceward.catalog.rules import ToolRule, combined, governed
from onceward.catalog.search import Embedder, Entry, Index, Vectors, digest_of, embed_entries, write_queries
from onceward.definitions.messages import Model
from onceward.definitions.tool import AnyTool
from onceward.models import resolve

Annotations = dict[str, Any]

_OTHERS_KEPT = 2000


@dataclass(frozen=True)
class Annotator:
    """Computes likely queries and vectors ahead of a search, keyed by a digest of what they were made from."""

    embedder: Embedder | None
    model: Model | str | None

    def __bool__(self) -> bool:
        return self.embedder is not None or self.model is not None

    def lacking(self, entries: Iterable[Entry], annotations: Annotations) -> list[Entry]:
        return [each for each in entries if not all(key in annotations for key in self._keys(each, annotations))]

    def add(self, entries: Sequence[Entry], annotations: Annotations) -> None:
        """Calls the model and the embedder. What was done before one of them raises stays in `annotations`."""
        try:
            if self.model is not None and (new := [x for x in entries if _queries_key(x) not in annotations]):
                written = write_queries(resolve(self.model) if isinstance(self.model, str) else self.model, new)
                annotations |= {_queries_key(each): list(written[each.name]) for each in new if each.name in written}
        finally:
            if self.embedder is not None:
                full = self.with_queries(entries, annotations)
                made = embed_entries(full, self.embedder, self.vectors(full, annotations))
                annotations |= {each.digest: b64encode(each.data).decode() for each in made.values()}

    def pruned(self, entries: Iterable[Entry], annotations: Annotations) -> Annotations:
        """Drop unneeded annotations, but keep the latest for another catalog or the other half of a rolling deploy."""
        needed = {
            key: annotations[key] for each in entries for key in self._keys(each, annotations) if key in annotations
        }
        return dict([item for item in annotations.items() if item[0] not in needed][-_OTHERS_KEPT:]) | needed

    def with_queries(self, entries: Iterable[Entry], annotations: Annotations) -> list[Entry]:
        if self.model is None:
            return list(entries)
        return [replace(each, queries=tuple(annotations.get(_queries_key(each), each.queries))) for each in entries]

    def vectors(self, entries: Iterable[Entry], annotations: Annotations) -> dict[str, Vectors]:
        digests = {each.name: digest_of(each, self.embedder) for each in entries} if self.embedder else {}
        return {name: Vectors(key, b64decode(annotations[key])) for name, key in digests.items() if key in annotations}

    def _keys(self, entry: Entry, annotations: Annotations) -> list[str]:
        keys = [] if self.model is None else [_queries_key(entry)]
        return keys + ([digest_of(self.with_queries([entry], annotations)[0], self.embedder)] if self.embedder else [])


def _queries_key(entry: Entry) -> str:
    return fingerprint(entry.name, entry.description, entry.schema)


@dataclass(frozen=True)
class InventoryItem:
    entry: Entry
    scopes: frozenset[str]
    hidden: bool
    make: Callable[[], AnyTool]
    fault: str | None = None
    """Why it cannot be called."""

    @cached_property
    def tool(self) -> AnyTool:
        return self.make()


def entry_of(name: str, description: str, schema: Mapping[str, Any], rule: ToolRule) -> Entry:
    return Entry(name, description, schema, (rule.use_when,) if rule.use_when else ())


def python_items(tools: Iterable[AnyTool], rules: Sequence[ToolRule]) -> list[InventoryItem]:
    items = []
    for tool in tools:
        rule = combined(rules, tool.name)
        entry = entry_of(tool.name, tool.description, tool.schema, rule)
        items.append(
            InventoryItem(entry, tool.scopes.union(rule.scopes), bool(rule.hidden), partial(governed, tool, rule))
        )
    return items


def remote_items(
    server: MCPServer, listing: Iterable[Mapping[str, Any]], rules: Sequence[ToolRule], listings: Listings
) -> list[InventoryItem]:
    from onceward.catalog.mcp.tool import remote_tool

    items = []
    for listed in (each for each in listing if offers(server, each["name"])):
        rule = combined(rules, f"{server.name}.{listed['name']}")
        entry = entry_of(rule.pattern, listed["description"], listed["schema"], rule)
        make = partial(remote_tool, server, listed, rule, listings)
        items.append(InventoryItem(entry, frozenset(rule.scopes), bool(rule.hidden), make, listed["fault"]))
    return items


def searchable(items: Iterable[InventoryItem]) -> list[Entry]:
    return [each.entry for each in items if not each.hidden and not each.fault]


class Inventory:
    """The tools that a tenant sees at one moment. A change of listing makes a new inventory."""

    def __init__(
        self, items: Iterable[InventoryItem], annotator: Annotator, load_annotations: Callable[[], Annotations]
    ) -> None:
        self.items = {each.entry.name: each for each in items}
        self._annotator = annotator
        self._load_annotations = load_annotations

    @cached_property
    def index(self) -> Index:
        annotations = self._load_annotations()
        entries = self._annotator.with_queries(searchable(self.items.values()), annotations)
        return Index(entries, self._annotator.embedder, self._annotator.vectors(entries, annotations))

    def within(self, scopes: Collection[str]) -> Callable[[str], bool]:
        granted = frozenset(scopes)
        return lambda name: name in self.items and self.items[name].scopes <= granted
