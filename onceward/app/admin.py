"""What an operator does to a whole app: pause, resume, erase and prune."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Literal

from sqlalchemy import delete, func, select, true

from onceward.app import export
from onceward.app.application import Application
from onceward.app.run import optional_actor, optional_note
from onceward.app.runtime import Services
from onceward.app.settings import switch
from onceward.app.views import Erasure, Migration, Pause, Pruning, Write, moment
from onceward.base.errors import ConflictError, InvalidInputError, LedgerError, NotFoundError, choices
from onceward.base.names import DEFAULT_TENANT, check_tenant
from onceward.base.units import Duration, seconds
from onceward.definitions.effects import ToolError
from onceward.effects.transactional import engines_of, erase_results
from onceward.ledger import migrations, pauses, queries, retention, schema
from onceward.ledger.pauses import ANY, PauseRow, Scope
from onceward.ledger.rows import RunRow, call_id, load_state
from onceward.ledger.store import Ledger
from onceward.worker.runtime import Runtime


def scope_of(services: Services, tenant: str | None, agent: str | None, tool: str | None, run: str | None) -> Scope:
    for name in (agent, tool):
        if name is not None and not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= 300):
            raise InvalidInputError(f"{name!r:.80} cannot name an agent or a tool.")
    if run is not None:
        tenant = services.ledger.row(run, tenant).tenant
    return Scope(ANY if tenant is None else check_tenant(tenant), agent or ANY, tool or ANY, run or ANY)


def pause(services: Services, scope: Scope, actor: str | None, reason: str | None) -> list[Write]:
    if scope.restored and scope != Scope(restored=True):
        raise InvalidInputError("A restore concerns the whole ledger. Leave out the tenant, agent, tool and run.")
    _check_names(services, scope)
    database = services.ledger.database
    with database.write() as connection:
        pauses.lock(connection)
        now = database.now(connection)
        for each in {scope, replace(scope, restored=False)}:
            pauses.put(connection, PauseRow(each, actor, reason, now, now))
    return list(_in_flight(services, scope))


def resume(services: Services, scope: Scope, actor: str | None) -> int:
    ledger = services.ledger
    with ledger.database.write() as connection:
        pauses.lock(connection)
        found = next((each for each in pauses.standing(connection) if each.scope == scope), None)
        if found is None:
            raise NotFoundError("There is no pause with exactly that scope. `onceward pauses` lists them.")
        if scope == Scope(restored=True):
            pauses.narrow_to_open_runs(connection, found)
        signals = pauses.lift(connection, scope, actor, ledger.database.now(connection), ledger.timeouts.grace)
    services.dispatcher.deliver(signals)
    return len(signals)


def standing(ledger: Ledger, tenant: str | None) -> list[Pause]:
    with ledger.database.read() as connection:
        rows = pauses.standing(connection, tenant)
    return [_view(row) for row in rows]


def _view(row: PauseRow) -> Pause:
    tenant, agent, tool, run = (
        None if each == ANY else each for each in (row.scope.tenant, row.scope.agent, row.scope.tool, row.scope.run)
    )
    return Pause(tenant, agent, tool, run, row.scope.restored, row.actor, row.reason, moment(row.since))


def _check_names(services: Services, scope: Scope) -> None:
    """Refuse an unknown agent or tool: a pause with a misspelt name would hold nothing, and look as if it did."""
    runtime = services.runtime
    if scope.agent != ANY and scope.agent not in runtime.agents:
        raise NotFoundError(f"There is no agent {scope.agent!r:.80}. {choices(scope.agent, runtime.agents)}")
    agents = runtime.agents.values()
    writes = {name for agent in agents for tool in agent.tools.values() if tool.writes for name in tool.names}
    writes |= runtime.undo_names
    if scope.tool == ANY or any(fnmatchcase(name, scope.tool) for name in writes):
        return
    for agent in (each for each in agents if each.catalog):
        try:
            found = runtime.find_tool(agent.name, scope.tool, DEFAULT_TENANT if scope.tenant == ANY else scope.tenant)
        except ToolError:
            return  # The catalog is unavailable, and a pause must not wait for it.
        if "*" in scope.tool or (found and found.writes):
            return
    raise NotFoundError(f"There is no tool {scope.tool!r:.80} that writes. {choices(scope.tool, writes)}")


def _in_flight(services: Services, scope: Scope) -> Iterator[Write]:
    ledger = services.ledger
    for row in ledger.leased():
        agent = services.runtime.agents.get(row.agent)
        for call in load_state(row.checkpoint).calls.values():
            if call.sending and call.intent_seq:
                intent = ledger.journal.fact(row, call.intent_seq)
                names = {call.tool, intent.tool}
                with ledger.database.read() as connection:
                    found = pauses.in_the_way(connection, row, names, agent.names if agent else [row.agent])
                if any(each.scope == scope for each in found):
                    yield Write(call_id(row.id, call.number), intent.tool, intent.args, "unknown")


def erase(runtime: Runtime, run: RunRow, *, forks: bool, actor: str | None, reason: str | None) -> Erasure:
    ledger = runtime.ledger
    if run.parent_id:
        raise ConflictError(
            f"{run.id} is a child run, and its parent holds its task and its answer. Erase {run.root_id}."
        )
    group = _finished_group(ledger, run)
    if not forks and (copies := [row.id for row in group if row.origin_id and row.id != run.id]):
        raise ConflictError(
            f"{run.id} shares its history with the forks {', '.join(copies[:10])}. Add --forks to erase them too."
        )
    freed = _erase_group(runtime, group, actor, reason)
    with ledger.database.write() as connection:
        retention.erase_mentions(connection, [run, *group])
    ledger.database.compact()
    return Erasure([row.id for row in group], *_collect(ledger, run.tenant, freed, orphans=False))


def prune(runtime: Runtime, age: float, tenant: str | None, *, dry_run: bool, actor: str | None) -> Pruning:
    ledger = runtime.ledger
    now, counts = ledger.now(), Counter[str]()
    for each in [tenant] if tenant else _tenants(ledger):
        freed: set[str] = set()
        seen: set[str] = set()
        for group in _old_groups(ledger, each, now - age, counts):
            with suppress(ConflictError):  # Somebody has just written to it, so it is no longer old.
                if not dry_run:
                    freed |= _erase_group(runtime, group, actor, "Past retention.")
                seen.update(row.id for row in group)
        counts["runs"] += len(seen)
        if not dry_run:
            counts["blobs"] += _collect(ledger, each, freed, orphans=True)[0]
    records = _prune_records(ledger, tenant, now, now - age, dry_run=dry_run)
    if not dry_run and (counts["runs"] or any(records.values())):
        ledger.database.compact()
    return Pruning(counts["runs"], counts["kept"], None if dry_run else counts["blobs"], **records)


def _collect(ledger: Ledger, tenant: str, freed: set[str], *, orphans: bool) -> tuple[int, int]:
    return retention.collect(ledger, tenant, freed, orphans=orphans, sole=switch("ONCEWARD_SOLE_LEDGER", False))


def _tenants(ledger: Ledger) -> list[str]:
    with ledger.database.read() as connection:
        return list(connection.scalars(select(schema.runs.c.tenant).distinct()))


def _old_groups(ledger: Ledger, tenant: str, cutoff: float, counts: Counter[str]) -> Iterator[list[RunRow]]:
    for run in retention.ended_before(ledger, tenant, cutoff):
        with suppress(ConflictError):
            group = _finished_group(ledger, run)
            if all(row.updated_at < cutoff for row in group):
                yield group
                continue
        counts["kept"] += 1


def _finished_group(ledger: Ledger, run: RunRow) -> list[RunRow]:
    with ledger.database.read() as connection:
        group = queries.offshoots(connection, run.id)
    for row in group:
        retention.check_finished(row)
    return group


def _erase_group(runtime: Runtime, group: list[RunRow], actor: str | None, reason: str | None) -> set[str]:
    """Erase the runs and return the blobs that they named. Leaves go first, so a crash leaves no orphaned run."""
    freed: set[str] = set()
    ledger = runtime.ledger
    for row in reversed(group):
        for engine in engines_of(runtime, row):
            erase_results(engine, row.id)
        with suppress(LedgerError):  # A run that has lost a blob can still be erased.
            freed.update(retention.named_by(ledger, row, set()))
        retention.erase(ledger, row, actor, reason)
    return freed


def _prune_records(ledger: Ledger, tenant: str | None, now: float, cutoff: float, *, dry_run: bool) -> dict[str, int]:
    stale = {
        "grant_events": (schema.grant_events, schema.grant_events.c.at < cutoff),
        "handshakes": (schema.handshakes, schema.handshakes.c.expires_at <= now),
        "tokens": (schema.tokens, schema.tokens.c.expires_at <= now),
    }
    counts = {}
    for name, (table, old) in stale.items():
        where = old & (table.c.tenant == tenant if tenant else true())
        with ledger.database.write() as connection:
            if dry_run:
                counts[name] = connection.scalar(select(func.count()).where(where)) or 0
            else:
                counts[name] = connection.execute(delete(table).where(where)).rowcount
    return counts


class AdminApplication(Application):
    """An `Application` that can be migrated, paused, audited and cleaned."""

    def migrate(self) -> Migration:
        """Bring the schema up to this version's, and index old runs. Safe to repeat, and while older code runs."""
        database = self._ledger.database
        with database.read() as connection:  # The first connection runs the migrations.
            version = migrations.version(connection)
        self._services.indexer.reconcile()
        self._services.indexer.catch_up()
        before, database.first_version = database.first_version, version
        return Migration(before or None, version)

    def pause(
        self,
        *,
        tool: str | None = None,
        agent: str | None = None,
        tenant: str | None = None,
        run: str | None = None,
        restored: bool = False,
        actor: str | None = None,
        reason: str | None = None,
    ) -> list[Write]:
        """Hold every write that matches all that is given. Once this returns, no further one is dispatched.

        Returns those that had been dispatched and have no answer yet. `restored` is for a ledger that has just come
        from a backup: until `resume(restored=True)`, each write is first treated as one that may have been sent.
        """
        scope = replace(scope_of(self._services, tenant, agent, tool, run), restored=restored)
        return pause(self._services, scope, optional_actor(actor), optional_note(reason))

    def resume(
        self,
        *,
        tool: str | None = None,
        agent: str | None = None,
        tenant: str | None = None,
        run: str | None = None,
        restored: bool = False,
        actor: str | None = None,
    ) -> int:
        """Lift the pause that has exactly this scope, and return how many runs it had held.

        `restored` ends the checks for new runs. One that is under way keeps them, unless it is named as `run`.
        """
        scope = replace(scope_of(self._services, tenant, agent, tool, run), restored=restored)
        return resume(self._services, scope, optional_actor(actor))

    def pauses(self, *, tenant: str | None = None) -> list[Pause]:
        """List the pauses in force, oldest first. With `tenant`, list only those that apply to it."""
        return standing(self._ledger, None if tenant is None else check_tenant(tenant))

    def export(
        self, run_id: str, *, format: Literal["jsonl", "csv"] = "jsonl", tenant: str | None = None
    ) -> Iterator[str]:
        """The audit trail of a run and its descendants, a line at a time. Write it as UTF-8, with `newline=""`."""
        if format not in ("jsonl", "csv"):
            raise InvalidInputError(f"The format is {format!r:.40}. Use 'jsonl' or 'csv'.")
        lines = export.trail(self._ledger, self._ledger.row(run_id, tenant).id)
        return export.as_csv(lines) if format == "csv" else export.as_json_lines(lines)

    def erase(
        self,
        run_id: str,
        *,
        forks: bool = False,
        tenant: str | None = None,
        actor: str | None = None,
        reason: str | None = None,
    ) -> Erasure:
        """Remove the content of an ended run and its descendants, for good. What it did is still never repeated.

        Its forks share that content, so one that has any needs `forks=True`, which erases them too.
        """
        run = self._ledger.row(run_id, tenant)
        return erase(
            self._services.runtime, run, forks=forks, actor=optional_actor(actor), reason=optional_note(reason)
        )

    def prune(
        self, older_than: Duration, *, tenant: str | None = None, dry_run: bool = False, actor: str | None = None
    ) -> Pruning:
        """Erase the runs that ended longer ago, with the connections' events, expired tokens and unused blobs."""
        if isinstance(older_than, str) and older_than.strip().replace(".", "", 1).isdigit():
            raise InvalidInputError(
                f"Give the age a unit, as in '{older_than.strip():.20}d'. It would be taken for seconds."
            )
        age, tenant = seconds(older_than, "The age"), None if tenant is None else check_tenant(tenant)
        if not dry_run:  # What an older version has erased is still in the index.
            self._services.indexer.reconcile()
            self._services.indexer.catch_up(tenant)
        return prune(self._services.runtime, age, tenant, dry_run=dry_run, actor=optional_actor(actor))
