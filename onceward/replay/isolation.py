"""What a replay runs on: a temporary ledger, and a runtime with no connector, server, sandbox or outbox handler."""

import copy
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any, NoReturn

from sqlalchemy import Connection

from onceward.agents.runtime import AgentRuntime
from onceward.app.runtime import Services
from onceward.app.settings import sqlite_url
from onceward.catalog import Catalog, store
from onceward.catalog.inventory import Annotator, Inventory
from onceward.catalog.listings import owner_of
from onceward.catalog.runtime import OpenCatalog
from onceward.definitions.agent import Agent
from onceward.definitions.context import Context
from onceward.definitions.effects import ToolError
from onceward.definitions.messages import Model, Turn
from onceward.ledger.blobs import FolderBlobs
from onceward.ledger.database import Database
from onceward.ledger.rows import RunRow, Timeouts
from onceward.ledger.store import Ledger, NewRun
from onceward.models import FunctionModel
from onceward.replay.recording import Recording
from onceward.state import facts as f
from onceward.testing.driver import Clock
from onceward.testing.temporary import FILE, connect, create_ledger
from onceward.worker.dispatch import Dispatcher

Models = str | Model | Mapping[str, str | Model] | None

_TIMEOUTS = Timeouts(lease=86400, grace=1, patience=10, one_machine=True)


class _Blobs(FolderBlobs):
    """Copies a blob from the recording when it is first opened."""

    def __init__(self, root: Path, recording: Recording) -> None:
        super().__init__(root)
        self._recording = recording

    def open(self, tenant: str, digest: str) -> IO[bytes]:
        if not self.has(tenant, digest) and (data := self._recording.read_blob(digest)) is not None:
            self.put(tenant, data)
        return super().open(tenant, digest)


class ReplayLedger(Ledger):
    """A temporary ledger that gives each child run its recorded id, which code may have put into a write."""

    def __init__(self, home: Path, recording: Recording) -> None:
        create_ledger(home)
        self.clock = Clock()
        """It stands still, so that a slow model passes no deadline."""
        self.child_ids: dict[f.Parent, str] = {}
        connect(database := Database(sqlite_url(home / FILE)), self.clock)
        super().__init__(database, _Blobs(home / "blobs", recording), _TIMEOUTS)

    def insert(self, connection: Connection, run: NewRun, now: float) -> RunRow:
        started = run.facts[0]
        if isinstance(started, f.RunStarted) and started.parent and (known := self.child_ids.get(started.parent)):
            run.row.path, run.row.id = run.row.path.replace(run.row.id, known), known
        return super().insert(connection, run, now)

    def close(self) -> None:
        self.senders.close()
        self.database.close()


class _NoEngine:
    """An engine that does nothing, since the playback takes each hop itself."""

    def start(self, runs: Sequence[RunRow]) -> None: ...

    def wake(self, run: RunRow) -> None: ...

    def dismiss(self, run: RunRow) -> None: ...

    def deliver(self, queues: Sequence[tuple[str, str]]) -> None: ...

    def holds(self, run_id: str) -> bool:
        return True


class _StoredCatalog(OpenCatalog):
    """Today's Python tools and rules, with the recording's listings. It searches by words alone."""

    def __init__(self, catalog: Catalog, database: Database, recording: Recording) -> None:
        catalog = copy.copy(catalog)
        catalog._annotator = Annotator(None, None)
        super().__init__(catalog, database, lambda: None)
        self.close()  # A closed catalog refuses to connect to a server.
        self._recording = recording
        for key, server in self.inventories.servers(recording.tenant).items():
            if (listing := recording.listings.get(server.name)) is not None:
                store.save(database, owner_of(server, recording.tenant), key, listing, asked_at=0, due_in=0)

    def prepare(self, name: str, ctx: Context) -> None: ...

    def observe(self, turn: Turn, ctx: Context) -> None: ...

    def inventory(self, ctx: Context) -> tuple[Inventory, dict[str, str]]:
        return self.inventories.load(ctx.tenant)[0], {}

    def suggest(self, text: str, ctx: Context, scopes: Any) -> str | None:
        """Return the recorded suggestions, since the ranking then had an embedder and earlier runs to go by."""
        history = self._recording.histories.get(ctx.run_id)
        windows = (x.fact for x in (history.entries if history else ()) if isinstance(x.fact, f.WindowOpened))
        return next((x.suggestions for x in windows if x.suggestions), None) or super().suggest(text, ctx, scopes)


class ReplayRuntime(AgentRuntime):
    ledger: ReplayLedger

    def __init__(self, ledger: ReplayLedger, services: Services, recording: Recording, model: Models) -> None:
        real = services.runtime
        super().__init__(ledger, Dispatcher(ledger, _NoEngine()), {}, real.agents, real.default_model, real.prices)
        self.deps = object()  # So that a tool which needs some can be bound. No tool or callback is given it.
        self._model, self._first = model, real.agents.get(recording.agent)
        stored = {x: _StoredCatalog(x.catalog, ledger.database, recording) for x in set(services.catalogs.values())}
        self.toolboxes = {name: stored[each] for name, each in services.catalogs.items()}

    def models_of(self, agent: Agent, instead: str | None = None) -> list[Model]:
        """Apply the replay's model override. A single model for all agents skips children driven by a plan."""
        if isinstance(self._model, Mapping):
            given = self._model.get(agent.name)
        else:
            is_plan = agent.models and all(isinstance(each, FunctionModel) for each in agent.models)
            given = None if is_plan and agent is not self._first else self._model
        return [given] if isinstance(given, Model) else super().models_of(agent, given or instead)


@contextmanager
def isolated(services: Services, recording: Recording, model: Models) -> Iterator[ReplayRuntime]:
    with (
        tempfile.TemporaryDirectory(prefix="onceward-", ignore_cleanup_errors=True) as folder,
        closing(ReplayLedger(Path(folder), recording)) as ledger,
    ):
        yield ReplayRuntime(ledger, services, recording, model)


class OfflineContext:
    """A context for `when` and `identity`, with the call's names and files. It refuses whatever could reach outside."""

    def __init__(self, ctx: Context) -> None:
        for name in ("run_id", "agent", "tenant", "actor", "call_id", "idempotency_key", "attempt", "files"):
            setattr(self, name, getattr(ctx, name))
        self.interrupted = threading.Event()
        self.refused = False
        """Kept here, since the callback may catch the error."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refused = True
        raise ToolError(f"A replay has no ctx.{name}.")
