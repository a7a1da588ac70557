"""The services of a started app: how they are built, and how they stop."""

import atexit
import logging
import math
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from onceward.agents.runtime import AgentRuntime
from onceward.app.production import check_production
from onceward.app.settings import Settings, duration, setting, switch
from onceward.app.telemetry import flush_telemetry
from onceward.base import threads
from onceward.base.errors import ConfigurationError, NotFoundError, choices
from onceward.base.redaction import explain, redact
from onceward.catalog import Catalog
from onceward.catalog.runtime import OpenCatalog
from onceward.definitions.agent import Agent
from onceward.definitions.approval import Roles
from onceward.definitions.context import Context
from onceward.definitions.tool import AnyTool
from onceward.definitions.toolbox import Credentials
from onceward.engines.events import (
    Cron,
    EndingOutboxHandler,
    Event,
    Events,
    InngestEngine,
    Send,
    Subscription,
    was_offered_lately,
)
from onceward.engines.local import LocalEngine
from onceward.engines.steps import Steps
from onceward.ledger.blobs import Blobs, FolderBlobs
from onceward.ledger.database import Database
from onceward.ledger.index.update import Indexer
from onceward.ledger.kv import recall
from onceward.ledger.rows import RunRow, Timeouts, call_id, load_state
from onceward.ledger.s3 import S3Blobs
from onceward.ledger.store import Ledger
from onceward.sandbox.sandbox import CodeTool, Sandbox
from onceward.worker.dispatch import Dispatcher
from onceward.worker.task import Task

if TYPE_CHECKING:
    import inngest


_SANDBOX_SWEEP_SECONDS = 30  # The local engine sweeps far more often than a remote service should be asked.
_CLEANUP_SECONDS = 10
SERVER_VARIABLES = ("INNGEST_SIGNING_KEY", "INNGEST_EVENT_KEY", "INNGEST_BASE_URL", "INNGEST_EVENT_API_BASE_URL")
_EXIT_SECONDS = 30
_SEGMENTS_LINKED = 10

logger = logging.getLogger("onceward")


def open_catalogs(
    agents: Sequence[Agent], database: Database, credentials: Callable[[], Credentials | None]
) -> dict[str, OpenCatalog]:
    """Open each agent's catalog, by the agent's names. Agents that share a catalog share its connections."""
    opened: dict[Catalog, OpenCatalog] = {}
    by_agent: dict[str, OpenCatalog] = {}
    for agent in agents:
        if isinstance(catalog := agent.catalog, Catalog):
            for name in {name for tool in catalog.tools for name in tool.names} & {*agent.tools, *agent.children}:
                raise ConfigurationError(f"Agent {agent.name!r} has {name!r} in its tools and its catalog. Keep one.")
            if catalog not in opened:
                opened[catalog] = OpenCatalog(catalog, database, credentials)
            by_agent |= dict.fromkeys(agent.names, opened[catalog])
    return by_agent


def find_tool(
    name: str, agents: Sequence[Agent], catalogs: Mapping[str, OpenCatalog], ctx: Context
) -> tuple[AnyTool, Context]:
    """The first of these agents' tools by that name, and `ctx` as that agent's."""
    known = {tool for agent in agents for tool in agent.tools}
    contexts = {agent: replace(ctx, agent=agent.name, _toolbox=catalogs.get(agent.name)) for agent in agents}
    for agent, own in contexts.items():
        if name in agent.tools:
            return agent.tools[name], own
    for agent, own in contexts.items():
        if catalog := catalogs.get(agent.name):
            catalog.prepare(name, own)
            if tool := catalog.find(name, ctx.tenant, hidden=True):
                return tool, own
            known.update(catalog.inventories.load(ctx.tenant)[0].items)
    raise NotFoundError(f"There is no tool {name!r:.80}. {choices(name, known)}")


def sandboxes_of(agents: Sequence[Agent]) -> dict[Sandbox, Agent]:
    """Map each sandbox to one agent that uses it."""
    return {
        tool.sandbox: agent
        for agent in agents
        for tool in (*agent.tools.values(), *(agent.catalog.tools if isinstance(agent.catalog, Catalog) else ()))
        if isinstance(tool, CodeTool)
    }


class Sandboxes:
    """Validates the sandboxes' settings, and periodically ends those that dead workers left running."""

    def __init__(self, agents: Sequence[Agent], ledger: Ledger) -> None:
        sandboxes = sandboxes_of(agents)
        for each in sandboxes:
            each._check()
        self._backends = {each._backend for each in sandboxes}
        self._ledger = ledger
        self._swept_at = -math.inf

    def tick(self) -> None:
        if self._backends and (now := self._ledger.now()) >= self._swept_at + _SANDBOX_SWEEP_SECONDS:
            self._swept_at = now
            # On a thread, so that neither a slow service nor a fault here keeps the sweep from its runs.
            Task.of(self._sweep, _CLEANUP_SECONDS, threading.Event()).join(_CLEANUP_SECONDS)

    def _sweep(self) -> None:
        for backend in self._backends:
            try:
                backend.end_orphans(self._orphaned)
            except Exception as error:
                logger.warning("Sandboxes left behind were not looked for: %s", explain(error))

    def _orphaned(self, run_id: str, call: str) -> bool:
        try:
            row, now = self._ledger.row_and_time(run_id)
        except NotFoundError:
            return False  # It belongs to another ledger.
        open_calls = {call_id(run_id, each.number) for each in load_state(row.checkpoint).open_calls}
        return not row.is_leased(now, self._ledger.timeouts) or call not in open_calls


class Services:
    """Joins the ledger and the steps to an engine: an Inngest server, or the local one."""

    def __init__(
        self, name: str, agents: Sequence[Agent], roles: Roles, settings: Settings, client: "inngest.Inngest | None"
    ) -> None:
        self.name = name
        self.settings = settings
        self.own_client = client is None
        self.is_local = client is None and not (_dev_server() or any(map(setting, SERVER_VARIABLES)))
        check_production(settings, client, local=self.is_local, dev=client is None and _dev_server())
        self.send_events: Send | None = None
        """Sends events in the SDK's place."""
        self.skip_schedules = False
        """The process is here for one run and will soon be gone, so its engine starts nothing on a schedule."""
        self.host_is_stopping = False
        """The server is waiting for its requests, so streams end. Runs go on, since a request may wait for one."""
        self.periodic_tasks: list[Callable[[], None]] = []
        """Called before each sweep."""
        self.closers: list[Callable[[], None]] = []
        """Called once the engine has stopped."""
        self.subscriptions: list[Subscription] = []
        self.crons: list[Cron] = []
        self.invoked: Callable[[inngest.ContextSync, Agent], Any]
        """Starts a run of an agent whose function was invoked, and returns its output."""
        grace = duration("ONCEWARD_GRACE", 0.5 if self.is_local else 10)
        watchdog = None if setting("ONCEWARD_WATCHDOG") == "off" else duration("ONCEWARD_WATCHDOG", 120)
        timeouts = Timeouts(duration("ONCEWARD_LEASE", 30), grace, 10 * grace, self.is_local, watchdog)
        self.ledger = Ledger(Database(settings.database_url), open_blobs(settings.blobs), timeouts)
        self.indexer = Indexer(self.ledger)
        by_name = {name: agent for agent in agents for name in agent.names}
        sweeps = not switch("ONCEWARD_OUTSIDE_SWEEP", False)
        self.inngest = InngestEngine(self.ledger, Events(name, frozenset(by_name)), self._send, sweeps=sweeps)
        self.local = LocalEngine(self.ledger, by_name)
        """The local engine, which is never opened when Inngest is the engine."""
        self.dispatcher = Dispatcher(self.ledger, self.local if self.is_local else self.inngest)
        self.ledger.outbox_handlers.append(
            EndingOutboxHandler(self.ledger.database, None if self.is_local else self.inngest)
        )
        self.runtime = AgentRuntime(self.ledger, self.dispatcher, roles, by_name, settings.model, settings.prices)
        self.catalogs = open_catalogs(agents, self.ledger.database, lambda: self.runtime.credentials)
        """The open catalogs, by each name and alias of their agents."""
        self.runtime.toolboxes = self.catalogs
        self.periodic_tasks += [each.refresher.tick for each in set(self.catalogs.values())]
        self.periodic_tasks.append(Sandboxes(agents, self.ledger).tick)
        summaries = switch("ONCEWARD_SUMMARIES", not self.is_local)  # The local engine has no dashboard.
        self.steps = Steps(self.runtime, summaries=summaries)
        self.local.steps, self.local.sweep, self.local.on_open = self.steps, self._sweep, self._watch_for_exit
        self._agents = agents
        self._client = client
        self._lock = threading.RLock()
        self._closed = self._paused = False

    @property
    def client(self) -> "inngest.Inngest":
        with self._lock:
            if self._client is None:
                self._client = self._make_client()
            return self._client

    @cached_property
    def functions(self) -> "list[inngest.Function[Any]]":
        from onceward.engines.inngest import build_functions

        return build_functions(
            self.client,
            self._agents,
            self.ledger,
            self.steps,
            self.inngest,
            self.sweep,
            self.subscriptions,
            self.crons,
            self.invoked,
        )

    def work(self) -> None:
        """Start the local engine, if that is the engine and it is not running."""
        if self._paused and not self._closed:
            self._paused = self.steps.draining = False
        if self.is_local:
            self.local.open()

    def enqueue_again(self, run: RunRow) -> None:
        """For a repeated start of a run that has not begun, whose event may be lost.

        Each event is billed, and each claim checks all the others for a cancel, so a caller that polls must not add one
        for every poll.
        """
        if not was_offered_lately(self.ledger.database, run):
            self.dispatcher.enqueue([run])

    def take_over(self, run_ids: Sequence[str]) -> None:
        """Enqueue the runs that a dead local process left running, without waiting for the sweep."""
        self.work()
        if self.is_local:
            rows = [self.ledger.row(run_id) for run_id in run_ids if not self.local.holds(run_id)]
            self.dispatcher.enqueue([row for row in rows if row.status == "running" or row.unread])

    def dashboard_links(self, run_id: str) -> list[tuple[int, str]]:
        """The run's latest segments in Inngest's dashboard, newest first."""
        if self.is_local or not (page := self._dashboard_page()):
            return []
        run = self.ledger.row(run_id)
        numbers = range(run.segment, max(run.segment - _SEGMENTS_LINKED, 0), -1)
        with self.ledger.database.read() as connection:
            owners = [(number, recall(connection, run.tenant, "segment", [run_id, number])) for number in numbers]
        return [(number, page + quote(owner, safe="")) for number, owner in owners if owner]

    def sweep(self) -> dict[str, int]:
        for task in self.periodic_tasks:
            task()
        counts = self.dispatcher.sweep()
        self.indexer.tick()
        return counts

    def pause_work(self) -> None:
        """Let the hops that are under way finish, and begin no other until `work` is called again."""
        stopped, self.steps.draining = self.local, True
        stopped.close(_EXIT_SECONDS)
        self.runtime.abandoned_tasks.wait(_EXIT_SECONDS)
        self.local = stopped.successor()
        if self.dispatcher.engine is stopped:
            self.dispatcher.engine = self.local
        self._paused = True

    def close(self, timeout: float | None = None) -> None:
        self._closed = self.steps.draining = True
        self.local.close(timeout)
        self.runtime.abandoned_tasks.wait(_EXIT_SECONDS if timeout is None else min(timeout, _EXIT_SECONDS))
        self.steps.workflows.close()
        for close in self.closers:
            close()
        for catalog in set(self.catalogs.values()):
            catalog.close()
        self.ledger.senders.close()
        self.ledger.database.close()
        threads.dismiss_idle()

    def _dashboard_page(self) -> str | None:
        """The URL prefix of a run in Inngest's dashboard. Only a dev server has its dashboard at its API's address."""
        if origin := setting("ONCEWARD_DASHBOARD_URL"):
            return f"{origin.rstrip('/')}/run?runID="
        if urlsplit(self.client.api_origin).hostname == "api.inngest.com":
            return f"https://app.inngest.com/env/{quote(self.client.env or 'production', safe='')}/runs/"
        return None if self.client.is_production else f"{self.client.api_origin.rstrip('/')}/run?runID="

    def _make_client(self) -> "inngest.Inngest":
        import inngest

        # `is_production` is explicit, because the SDK skips signature checks for any unrecognized INNGEST_DEV.
        return inngest.Inngest(app_id=self.name, is_production=not _dev_server(), request_timeout=5000)

    def _send(self, events: Sequence[Event]) -> list[str]:
        if self.send_events:
            return self.send_events(events)
        import inngest

        return self.client.send_sync([inngest.Event(**each.as_sent()) for each in events])

    def _sweep(self) -> None:
        if self.skip_schedules:
            self.dispatcher.sweep()
        else:
            self.sweep()

    def _watch_for_exit(self) -> None:
        threading.Thread(target=self._close_at_exit, name="onceward-exit", daemon=False).start()

    def _close_at_exit(self) -> None:
        """Drain at exit, since a step cut off has an unknown outcome. `atexit` is too late: it may start no threads."""
        main = threading.main_thread()
        while main.is_alive() and not self._closed:
            main.join(0.2)
        if not self._closed:
            self.close(_EXIT_SECONDS)


def _dev_server() -> bool:
    value = (setting("INNGEST_DEV") or "0").lower()
    if value not in ("0", "false", "1", "true") and not value.startswith(("http://", "https://")):
        raise ConfigurationError(
            f"INNGEST_DEV is {value!r}, and dev mode turns signature checks off. Use 1, 0 or the dev server's URL."
        )
    return value not in ("0", "false")


def open_blobs(place: str) -> Blobs:
    if place.lower().startswith("s3://"):
        return S3Blobs(place)
    if "://" in place:
        raise ConfigurationError(f"ONCEWARD_BLOBS is {redact(place)!r}. Give a folder, or s3://BUCKET/PREFIX.")
    return FolderBlobs(Path(place).expanduser().absolute())


def drain_on_sigterm(services: Services) -> None:
    """Drain on SIGTERM, which shortens the requests that a stopping WSGI server waits for."""

    def drain() -> None:
        if not services.steps.draining:
            services.steps.draining = True
            atexit.register(_finish, services)

    _act_on_signal(signal.SIGTERM, drain)


@contextmanager
def streams_ending_on_signal(services: Services) -> Iterator[None]:
    """End event streams on SIGINT or SIGTERM. An ASGI server ends the lifespan only after its last response."""
    with ExitStack() as stack:
        stack.callback(setattr, services, "host_is_stopping", False)
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(_act_on_signal(number, lambda: setattr(services, "host_is_stopping", True)))
        yield


def _act_on_signal(number: int, act: Callable[[], None]) -> Callable[[], None]:
    """Call `act` before the server's own handler of a signal. Returns a function that restores that handler."""
    servers_own = signal.getsignal(number)
    # With no handler to pass the signal on to, catching it would leave a process that never stops.
    if not callable(servers_own) or threading.current_thread() is not threading.main_thread():
        return lambda: None

    def handle(number: int, frame: FrameType | None) -> None:
        act()
        servers_own(number, frame)

    def restore() -> None:
        if signal.getsignal(number) is handle:
            signal.signal(number, servers_own)

    signal.signal(number, handle)
    if number == signal.SIGTERM and hasattr(signal, "siginterrupt"):
        signal.siginterrupt(number, False)
    return restore


def _finish(services: Services) -> None:
    services.close(_EXIT_SECONDS)
    flush_telemetry()
