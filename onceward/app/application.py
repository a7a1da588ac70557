"""Starts runs, and finds them again."""

import asyncio
import math
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self, Unpack

from sqlalchemy.exc import IntegrityError

from onceward.agents.children import new_run
from onceward.app.approvals import ApprovalRequest, find_request
from onceward.app.authorization import authorize
from onceward.app.calls import CallResult, Calls
from onceward.app.files import BlobFiles
from onceward.app.listings import HTTP_INDEX_TIMEOUT, Listings, Slice
from onceward.app.run import Run, optional_actor
from onceward.app.runtime import Services, find_tool
from onceward.app.schedules import ScheduleRunner
from onceward.app.settings import Settings
from onceward.app.snapshot import RunSnapshot
from onceward.app.telemetry import configure_telemetry, logs_metrics
from onceward.app.tokens import Tokens
from onceward.app.validation import gather_agents
from onceward.app.views import EffectView, Fault, UsageReport, Verification
from onceward.base.errors import (
    ConfigurationError,
    ConflictError,
    InvalidInputError,
    NotAllowedError,
    NotFoundError,
    choices,
)
from onceward.base.names import DEFAULT_TENANT, check_actor, check_key, check_name, check_tenant
from onceward.base.redaction import explain, scrub, scrub_message
from onceward.base.serialization import fingerprint, plain
from onceward.base.threads import refuse_to_block_host, run_sync
from onceward.base.units import Duration, positive_seconds
from onceward.catalog import runtime
from onceward.definitions.agent import Agent, OpenTools, Output
from onceward.definitions.approval import Roles
from onceward.definitions.context import Context
from onceward.definitions.effects import ToolError
from onceward.definitions.files import Uploads
from onceward.definitions.tool import AnyTool
from onceward.definitions.toolbox import Toolbox
from onceward.effects.call import not_json
from onceward.ledger.index.filters import ApprovalFilter, EffectFilter, RunFilter, UsageFilter
from onceward.ledger.rows import RunRow, split_call_id
from onceward.ledger.verify import WRONG_CHECKPOINT, Verified, audit, rebuild_checkpoint
from onceward.telemetry.metrics import Metrics, for_cloudwatch, read_metrics

if TYPE_CHECKING:
    import inngest

    from onceward.connectors import Connections, Connector

MAX_PAGE = 1000


class Application:
    """`Onceward` without its HTTP and Slack fronts."""

    def __init__(
        self,
        agents: Sequence[Agent],
        tools: Sequence[AnyTool | Toolbox],
        roles: Roles,
        settings: Settings,
        name: str,
        inngest_client: "inngest.Inngest | None",
    ) -> None:
        configure_telemetry()
        self._logs_metrics = logs_metrics()
        open_tools = OpenTools(tools) if tools else None
        everyone = gather_agents(agents, open_tools, roles)
        self.agents = {agent.name: agent for agent in everyone if agent is not open_tools}
        self.home = settings.home
        self._services = Services(check_name("an app", name), everyone, roles, settings, inngest_client)
        self._ledger = self._services.ledger
        self._calls = Calls(self._services, open_tools, self._outside_a_run)
        self._files = BlobFiles(self._ledger.blobs)
        self._connections: Connections | None = None
        self._tokens = Tokens(self._ledger.database)
        schedules = ScheduleRunner(self._ledger, everyone, self.start)
        self._services.periodic_tasks.append(schedules.tick)
        self._services.crons += schedules.crons()
        self._services.invoked = self._invoked

    @property
    def functions(self) -> "list[inngest.Function[Any]]":
        """The Inngest functions, to serve beside your own."""
        return list(self._services.functions)

    @property
    def connections(self) -> "Connections":
        """Connect and disconnect accounts, and read their audit trail."""
        return self._connections or self._wire_connectors(())

    def start(
        self,
        agent: str | Agent[Output],
        input: Any = None,
        *,
        key: str | None = None,
        tenant: str = DEFAULT_TENANT,
        actor: str | None = None,
        deadline: Duration | datetime | None = None,
        files: Uploads | None = None,
    ) -> Run[Output]:
        """Commit a new run. The same `key` gives the same run, and with another input is an error."""
        return self._start(agent, input, key, tenant, actor, deadline, files)[0]

    def call(
        self,
        tool: str | AnyTool,
        args: Any = None,
        *,
        key: str,
        tenant: str = DEFAULT_TENANT,
        actor: str | None = None,
        timeout: Duration | None = None,
    ) -> CallResult:
        """Call an open tool, once for each `key`. Returns when it has a result or needs someone, or at `timeout`.

        The same key gives the same call, from any process, and with other arguments is an error.
        """
        refuse_to_block_host("`await app.acall(...)`")
        run = self._calls.submit(tool, args, key=key, tenant=tenant, actor=actor)
        with suppress(TimeoutError):
            run.wait(timeout)
        return self._calls.result(run)

    async def acall(
        self,
        tool: str | AnyTool,
        args: Any = None,
        *,
        key: str,
        tenant: str = DEFAULT_TENANT,
        actor: str | None = None,
        timeout: Duration | None = None,
    ) -> CallResult:
        """As `call`, without holding a thread while it waits."""
        run = await asyncio.to_thread(self._calls.submit, tool, args, key=key, tenant=tenant, actor=actor)
        with suppress(TimeoutError):
            await run._wait_async(timeout)
        return await asyncio.to_thread(self._calls.result, run)

    def invoke(
        self,
        ctx: "inngest.Context | inngest.ContextSync",
        step_id: str,
        agent: str | Agent,
        input: Any = None,
        *,
        key: str | None = None,
        **options: Any,
    ) -> Any:
        """In your own Inngest function: start a run, wait for it durably, and return its output.

        It takes the options of `start`. Await it in an async function. Raises `inngest.NonRetriableError` if the run
        ends in any other way than `completed`.
        """
        from onceward.app.invoke import Invocation

        def start(default_key: str) -> Run:
            return self.start(agent, input, key=default_key if key is None else key, **options)

        return Invocation(self._services, ctx, step_id, self._agent(agent), start).result()

    def _invoked(self, ctx: "inngest.ContextSync", agent: Agent) -> Any:
        from onceward.app.invoke import asked_of

        return self.invoke(ctx, "start", agent, **asked_of(agent, ctx.event.data))

    def run(self, run_id: str, *, tenant: str | None = None, viewer: str | None = None) -> Run:
        """Get a run by id. `tenant` hides other tenants' runs, and `viewer` is refused another's private run."""
        row = self._ledger.row(run_id, tenant)
        authorize(self._services.runtime, row, viewer, "read")
        return Run(self._services, row)

    def run_of(self, call_id: str, *, tenant: str | None = None) -> Run:
        """The run that a call belongs to."""
        return self.run(split_call_id(call_id)[0], tenant=tenant)

    def find(self, agent: str | Agent[Output], key: str, *, tenant: str = DEFAULT_TENANT) -> Run[Output] | None:
        """The run that a key started, if any."""
        row = self._find(self._agent(agent), key, check_tenant(tenant))
        return Run(self._services, row) if row else None

    def runs(
        self,
        *,
        tenant: str = DEFAULT_TENANT,
        before: str | None = None,
        after: str | None = None,
        limit: int = 50,
        viewer: str | None = None,
        **filters: Unpack[RunFilter],
    ) -> list[Run]:
        """List runs, newest first. `before` a run's id gives the page of older ones, and `after` that of newer ones.

        `viewer` leaves out other people's private runs.
        """
        part = Slice(_page(limit), before=before, after=after)
        return [Run(self._services, row) for row in self._listings(tenant, viewer).run_rows(filters, part).items]

    def approval(self, approval_id: str, *, tenant: str | None = None, viewer: str | None = None) -> ApprovalRequest:
        return find_request(self._services, approval_id, tenant, viewer)

    def approvals(
        self,
        *,
        tenant: str = DEFAULT_TENANT,
        before: str | None = None,
        after: str | None = None,
        limit: int = MAX_PAGE,
        viewer: str | None = None,
        **filters: Unpack[ApprovalFilter],
    ) -> list[ApprovalRequest]:
        """The open requests, oldest first. `after` is the id of the last one of the previous page."""
        return self._listings(tenant, viewer).approvals(filters, Slice(_page(limit), before=before, after=after)).items

    def effects(
        self,
        *,
        tenant: str = DEFAULT_TENANT,
        before: str | None = None,
        after: str | None = None,
        limit: int = 50,
        viewer: str | None = None,
        **filters: Unpack[EffectFilter],
    ) -> list[EffectView]:
        """The writes of all runs that were sent or put before a person, newest first. It pages as `runs` does."""
        return self._listings(tenant, viewer).effects(filters, Slice(_page(limit), before=before, after=after)).items

    def usage(
        self, *, tenant: str | None = DEFAULT_TENANT, viewer: str | None = None, **filters: Unpack[UsageFilter]
    ) -> UsageReport:
        """Runs, tokens, dollars and the waits for approval, by day, agent and tenant. `tenant=None` is all of them."""
        return Listings(self._services, tenant, viewer).usage(filters)

    def try_tool(
        self, name: str, args: Any, *, agent: str | None = None, tenant: str = DEFAULT_TENANT, actor: str | None = None
    ) -> Any:
        """Run a read tool outside any run, and return its result as JSON."""
        agents = [self._agent(agent)] if agent else list(self._services.runtime.agents.values())
        tool, ctx = find_tool(name, agents, self._services.catalogs, self._outside_a_run(tenant, actor))
        if tool.writes or tool.approvals:
            why = "writes" if tool.writes else "needs approval"
            hint = f" If it only reads, say so with ToolRule({name!r}, effect=Read())." * (tool.writes and "." in name)
            raise NotAllowedError(f"{name!r} {why}, so it runs only inside a run, where the ledger guards it.{hint}")
        given = tool.validate(args)
        try:
            value = run_sync(tool.invoke(ctx, given))
        except Exception as error:
            raise ToolError(scrub_message(str(error)) if isinstance(error, ToolError) else explain(error)) from None
        try:
            return scrub(plain(value), tenant)
        except InvalidInputError as error:
            raise ToolError(not_json(tool, error)) from None

    def refresh_tools(self, *, tenant: str = DEFAULT_TENANT, actor: str | None = None) -> list[runtime.Refreshed]:
        """List and index every catalog now. `tenant` and `actor` matter to servers that have a connector."""
        ctx = self._outside_a_run(tenant, actor)
        return [row for each in dict.fromkeys(self._services.catalogs.values()) for row in runtime.refresh(each, ctx)]

    def verify(self, run_id: str | None = None, *, tenant: str | None = None, repair: bool = False) -> Verification:
        """Check chains, checkpoints, blobs, call pairing and the index: of one run, one tenant, or everything.

        `repair` rebuilds a wrong checkpoint or index from facts that are sound. Facts are never changed.
        """
        runs = facts = 0
        indexer = self._services.indexer
        faults: list[Fault] = []
        warnings: list[Fault] = []
        verified: dict[str, Verified] = {}
        for row in [self._ledger.row(run_id, tenant)] if run_id else self._ledger.every_run(tenant):
            runs, facts = runs + 1, facts + row.seq
            known = verified.setdefault(row.tenant, Verified())
            found = list(audit(self._ledger, row, known))
            if repair and WRONG_CHECKPOINT in found:
                found = list(audit(self._ledger, rebuild_checkpoint(self._ledger, row), known))
            if not found and (found := list(indexer.audit(row))) and repair:
                indexer.rebuild(row)
                found = list(indexer.audit(row))
            faults += [Fault(row.id, text) for text in found]
            if not found:
                warnings += [Fault(row.id, text) for text in RunSnapshot(self._ledger, row.id).contradictions()]
        return Verification(runs, facts, faults, warnings)

    def sweep(self) -> dict[str, int]:
        """Revive whatever is overdue, and start what is scheduled. For a scheduler to call each minute."""
        counts = self._services.sweep()
        if self._logs_metrics:
            print(for_cloudwatch(self.metrics(), self._services.name), flush=True)
        return counts

    def metrics(self) -> Metrics:
        """What should page someone, over all tenants."""
        return read_metrics(self._ledger)

    def close(self, timeout: float | None = None) -> None:
        """Stop the local engine once its running steps have finished. The runs go on in the next process."""
        self._services.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _now(self) -> float:
        """The current time, by the database's clock."""
        return self._ledger.now()

    def _wire_connectors(self, connectors: "Sequence[Connector]") -> "Connections":
        from onceward.app.connectors import wire_connectors  # An app without any loads neither httpx nor a cipher.

        self._connections = wire_connectors(self._services, connectors)
        return self._connections

    def _agent(self, agent: str | Agent) -> Agent:
        name = agent.name if isinstance(agent, Agent) else str(agent)
        if (found := self._services.runtime.agents.get(name)) is None:
            raise NotFoundError(f"There is no agent {name!r:.80}. {choices(name, self.agents)}")
        return found

    def _outside_a_run(self, tenant: str, actor: str | None) -> Context:
        credentials = self._services.runtime.credentials
        return Context(
            run_id="",
            agent="",
            tenant=check_tenant(tenant),
            actor=optional_actor(actor),
            call_id="",
            idempotency_key=str(uuid.uuid4()),
            deps=self._services.runtime.deps,
            _connect=credentials.client if credentials else None,
        )

    def _listings(self, tenant: str, viewer: str | None, *, over_http: bool = False) -> Listings:
        return Listings(self._services, check_tenant(tenant), viewer, HTTP_INDEX_TIMEOUT if over_http else math.inf)

    def _find(self, agent: Agent, key: str, tenant: str) -> RunRow | None:
        return self._ledger.find_by_key(tenant, agent.names, fingerprint(check_key(key)))

    def _moment(self, deadline: Duration | datetime | None) -> float | None:
        if deadline is None:
            return None
        if isinstance(deadline, datetime):
            if deadline.tzinfo is None:
                raise InvalidInputError("The deadline needs a time zone.")
            return deadline.timestamp()
        try:
            return self._ledger.now() + positive_seconds(deadline, "The deadline")
        except ConfigurationError as error:
            raise InvalidInputError(str(error)) from None

    def _start(
        self,
        agent: str | Agent,
        input: Any,
        key: str | None,
        tenant: str,
        actor: str | None,
        deadline: Duration | datetime | None,
        files: Uploads | None,
    ) -> tuple[Run, bool]:
        """Start a run, or continue the one that has the key. Returns the run, and whether it is new."""
        if (found := self._agent(agent)).driver == "call":
            raise InvalidInputError(f"{found.name!r} is no agent, but stands for the open tools. Use app.call.")
        workspace = self._files.first_workspace(check_tenant(tenant), files)
        row, fresh = self._open(found, input, key, tenant, actor, deadline=deadline, workspace=workspace)
        if fresh:
            return Run(self._services, row), True
        authorize(self._services.runtime, row, actor, "read")
        comparable = files is not None and not row.erased_at
        other_files = comparable and workspace != self._ledger.journal.fact(row, 1).workspace
        if other_files or row.input_digest != _digest(found, input):
            what = "other files" if other_files else "another input"
            raise ConflictError(
                f"The key {key!r:.200} already started {row.id} with {what}. "
                "Use a new key for a new run, or the same input to continue that one."
            )
        if row.segment == 0 and not found.throttle:
            self._services.enqueue_again(row)
        elif not self._services.local.client_only:
            self._services.take_over([row.id])
        return Run(self._services, row), False

    def _open(
        self,
        agent: Agent,
        input: Any,
        key: str | None,
        tenant: str,
        actor: str | None,
        *,
        deadline: Duration | datetime | None = None,
        delivery: str | None = None,
        workspace: str | None = None,
    ) -> tuple[RunRow, bool]:
        """Find the run that has the key, or else create one. Returns its row, and whether it is new."""
        check_tenant(tenant)
        if actor is not None:
            check_actor(actor)
        if key is not None and (row := self._find(agent, key, tenant)):
            return row, False
        details = {"actor": actor, "key": key, "workspace": workspace, "deadline_at": self._moment(deadline)}
        run = new_run(self._ledger, agent, agent.input.store(input), tenant, **details)
        run.row.input_digest = _digest(agent, input)
        try:
            row = self._ledger.create(replace(run, delivery=delivery))
        except IntegrityError:
            if key is not None and (winner := self._find(agent, key, tenant)):
                return winner, False
            raise
        self._services.dispatcher.enqueue([row])
        self._services.dispatcher.deliver(run.outbox_items)
        return row, True


def _digest(agent: Agent, input: Any) -> str:
    digest = fingerprint(agent.input.store(input))
    # A default that differs each time, such as a fresh id, is no part of what the caller gave.
    varies = agent.input.schema is not None and fingerprint(agent.input.store(input)) != digest
    return fingerprint(input) if varies else digest


def _page(limit: int) -> int:
    if not isinstance(limit, int) or not 0 < limit <= MAX_PAGE:
        raise InvalidInputError(f"The limit is {limit!r:.40}. Ask for 1 to {MAX_PAGE:,} at a time.")
    return limit
