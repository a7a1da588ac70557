"""Loads each source's stored tools, and keeps them fresh."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial

from onceward.base.errors import LedgerError, OncewardError
from onceward.base.redaction import explain, redact
from onceward.base.threads import spawn
from onceward.catalog import store
from onceward.catalog.inventory import (
    Annotations,
    Annotator,
    Inventory,
    InventoryItem,
    python_items,
    remote_items,
    searchable,
)
from onceward.catalog.listings import FRESH_SECONDS, RETRY_SECONDS, Listings, outside_a_run, owner_of
from onceward.catalog.mcp.config import MCPServer, listing_key
from onceward.catalog.rules import ToolRule
from onceward.catalog.store import EVERY_TENANT, ListingStatus
from onceward.definitions.effects import ToolError
from onceward.definitions.tool import AnyTool
from onceward.ledger.database import Database

_CLAIM_SECONDS = 120
_BATCH = 100

logger = logging.getLogger("onceward")


Source = MCPServer | None
"""Where tools come from. None stands for the catalog's Python tools."""

_Version = tuple[str, str, str]
_INVENTORIES_KEPT = 32


def annotations_key(source: Source) -> str:
    return f"notes on {listing_key(source) if source else 'Python'}"


class InventoryCache:
    """Reads a catalog from the ledger. Every load checks the versions, so all processes see a new listing."""

    def __init__(
        self,
        database: Database,
        tools: Sequence[AnyTool],
        servers: Sequence[MCPServer],
        rules: Sequence[ToolRule],
        annotator: Annotator,
        listings: Listings,
    ) -> None:
        self.database = database
        self.annotator = annotator
        self.python = python_items(tools, rules)
        self.declared = servers
        self._rules = rules
        self._listings = listings
        self._inventory = lru_cache(_INVENTORIES_KEPT)(self._build)
        self._key = cache(listing_key)

    def servers(self, tenant: str) -> dict[str, MCPServer]:
        """Return the servers as this tenant reaches them, by listing key."""
        reached = (self._listings.as_reached_by(each, tenant) for each in self.declared)
        return {self._key(each): each for each in reached}

    def load(self, tenant: str) -> tuple[Inventory, dict[MCPServer, ListingStatus]]:
        servers = self.servers(tenant)
        keys = [*servers, *(map(annotations_key, (None, *servers.values())) if self.annotator else ())]
        statuses = store.statuses(self.database, keys, tenant)
        versions = tuple(sorted((each.source, each.tenant, each.version) for each in statuses if each.version))
        inventory = self._inventory(versions, tuple(servers.values()))
        return inventory, {servers[x.source]: x for x in statuses if x.source in servers}

    def items_of(self, source: Source, tenant: str) -> list[InventoryItem]:
        if source is None:
            return self.python
        listing = store.load_listing(self.database, owner_of(source, tenant), listing_key(source))
        return remote_items(source, listing or [], self._rules, self._listings)

    def _build(self, versions: tuple[_Version, ...], servers: tuple[MCPServer, ...]) -> Inventory:
        items, by_key = list(self.python), {self._key(each): each for each in servers}
        for key, tenant, _ in versions:
            if key in by_key:
                items += self.items_of(by_key[key], tenant)
        annotations = [each for each in versions if each[0] not in by_key]
        return Inventory(items, self.annotator, partial(self._load_annotations, annotations))

    def _load_annotations(self, versions: list[_Version]) -> Annotations:
        return {
            name: note
            for key, tenant, _ in versions
            for name, note in store.load_listing(self.database, tenant, key).items()
        }


@dataclass
class RefreshJob:
    started: float = field(default_factory=time.monotonic)
    listed_at: float = float("inf")
    listed: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)
    error: ToolError | None = None
    index_error: str | None = None
    """Why it could not be annotated. The tools are still found, by their words."""

    def wait(self, seconds: float) -> bool:
        """Wait for the listing until the job is `seconds` old, so that a hung server does not delay every caller."""
        return self.listed.wait(max(self.started + seconds - time.monotonic(), 0))


class CatalogRefresher:
    def __init__(self, inventories: InventoryCache, listings: Listings) -> None:
        self._inventories = inventories
        self._database = inventories.database
        self._listings = listings
        self._jobs: dict[tuple[Source, str], RefreshJob] = {}
        self._claimed: dict[tuple[str, str], RefreshJob] = {}
        self._annotating = threading.Lock()
        self._lock = threading.Lock()

    def start(
        self, source: Source, tenant: str, actor: str | None = None, *, reuse: float = 0, force: bool = False
    ) -> RefreshJob:
        """Start a refresh, or return the job that is listing or has listed within `reuse` seconds."""
        key = (source, owner_of(source, tenant))
        with self._lock:
            job = self._jobs.get(key)
            if job is None or time.monotonic() - job.listed_at >= reuse:
                job = self._jobs[key] = RefreshJob()
                spawn("catalog", self._work, job, source, key[1], actor, force)
            return job

    def start_if_due(self, statuses: Mapping[MCPServer, ListingStatus], actor: str | None) -> None:
        for server, status in statuses.items():
            if status.due and store.claim(self._database, status.tenant, status.source, _CLAIM_SECONDS):
                self._claimed[status.tenant, status.source] = self.start(server, status.tenant, actor)
        if self._inventories.annotator and self._inventories.python:
            self.start(None, EVERY_TENANT, reuse=FRESH_SECONDS)

    def tick(self) -> None:
        """Start the due refreshes without waiting. A server with a connector is skipped, to spare idle grants."""
        shared = {listing_key(each): each for each in self._inventories.declared if not each.connector}
        stored = {each.source: each for each in store.statuses(self._database, list(shared), EVERY_TENANT)}
        self.start_if_due(
            {server: stored.get(key, ListingStatus(EVERY_TENANT, key)) for key, server in shared.items()}, None
        )

    def close(self) -> None:
        """Releases what it claimed and has not listed, or a sweep run by cron could keep a listing stale for ever."""
        unfinished = [row for row, job in list(self._claimed.items()) if not job.listed.is_set()]
        self._claimed.clear()
        self._listings.close()
        with suppress(LedgerError):
            for row in unfinished:
                store.release(self._database, *row)

    def _work(self, job: RefreshJob, source: Source, owner: str, actor: str | None, force: bool) -> None:
        try:
            if source:
                self._listings.renew(source, outside_a_run(owner, actor))
        except ToolError as error:
            job.error = error
        except Exception as error:
            job.error = ToolError(f"Its tools could not be listed: {explain(error)}", retry=True)
        job.listed_at = time.monotonic()
        job.listed.set()
        try:
            if self._inventories.annotator and not self._listings.closed:
                self._annotate(source, owner, force)
        except Exception as error:
            job.index_error = redact(str(error)) if isinstance(error, OncewardError) else explain(error)
            logger.warning("The catalog could not be indexed: %s", job.index_error)
        job.done.set()

    def _annotate(self, source: Source, owner: str, force: bool) -> None:
        annotator, row = self._inventories.annotator, (self._database, owner, annotations_key(source))
        entries = searchable(self._inventories.items_of(source, owner))
        with self._annotating:
            annotations = store.load_listing(*row) or {}
            lacking = annotator.lacking(entries, annotations)
            if not lacking or not (store.claim(*row, _CLAIM_SECONDS) or force):
                return
            # Saved by the batch, so that a process which lives for seconds still gets further each time.
            for at in range(0, len(lacking), _BATCH):
                due_in = RETRY_SECONDS
                try:
                    annotator.add(lacking[at : at + _BATCH], annotations)
                    due_in = _CLAIM_SECONDS if at + _BATCH < len(lacking) else 0
                finally:
                    if not self._listings.closed:
                        store.save(*row, annotator.pruned(entries, annotations), asked_at=0, due_in=due_in)
                if self._listings.closed:
                    return
