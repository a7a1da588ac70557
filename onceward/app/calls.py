"""Calls from outside: each is a run that holds one requested call, under the caller's key."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy.exc import IntegrityError

from onceward.agents.children import new_run
from onceward.app.authorization import authorize
from onceward.app.run import Run
from onceward.app.runtime import Services
from onceward.app.snapshot import outcome_is_unknown
from onceward.app.views import CallOutcome, CallStatus
from onceward.base.errors import ConflictError, InvalidInputError, NotFoundError
from onceward.base.names import check_actor, check_key, check_tenant
from onceward.base.serialization import fingerprint, round_trip
from onceward.definitions.agent import OpenTools
from onceward.definitions.context import Context
from onceward.definitions.effects import ToolError
from onceward.definitions.tool import AnyTool
from onceward.definitions.toolbox import CALL_TOOL
from onceward.ledger import claims
from onceward.ledger.rows import RunRow, call_id, split_call_id
from onceward.state import facts as f
from onceward.state.decide import Reason

UNDONE = "It was done, but has been undone since, so it no longer stands. Do not say that it is done."
"""What a model is told in place of the result."""


@dataclass(frozen=True)
class CallResult:
    """How a call stood when it was read. Call again with the same key for news."""

    id: str
    status: CallStatus
    """Only "waiting" and "unknown" can still change."""
    run: Run
    value: Any = None
    """As the type that the tool returns."""
    error: str | None = None
    """Why it is not done, or what it waits for."""
    note: str | None = None
    repeated: bool = False
    """Another call had made this write; the value is its result."""
    undone: bool = False
    """It was done, and has been undone since. To make it again, use a new key."""
    waiting_for: tuple[Reason, ...] = ()
    json: Any = field(default=None, repr=False)
    """The value as it is recorded."""

    def view(self) -> CallOutcome:
        """The result in the form that the API and the command line give."""
        same = {name: getattr(self, name) for name in ("id", "status", "error", "note", "repeated", "undone")}
        return CallOutcome(run_id=self.run.id, value=self.json, waiting_for=list(self.waiting_for), **same)


def family_of(scope: str) -> str:
    return fingerprint("scope", scope)


class Calls:
    def __init__(self, services: Services, tools: OpenTools | None, context: Callable[[str, str | None], Context]):
        self._services = services
        self._ledger = services.ledger
        self._tools = tools
        self._context = context

    @property
    def tools(self) -> OpenTools:
        if self._tools is None:
            raise NotFoundError("No tool is open to outside callers. List them in Onceward(tools=[...]).")
        return self._tools

    def submit(
        self,
        tool: str | AnyTool,
        args: Any,
        *,
        key: str,
        tenant: str,
        actor: str | None,
        scope: str | None = None,
        repeats: str | None = None,
    ) -> Run:
        """Find the call that has the idempotency key, or else create one, and return its run.

        Calls with one `scope` are one family: among them, a write that looks like an earlier one is not simply sent.
        `repeats` is the id of such an earlier one, where the caller knows it. A person is then asked.
        """
        check_tenant(tenant)
        if actor is not None:
            check_actor(actor)
        try:
            asked = {
                "tool": tool if isinstance(tool, str) else tool.name,
                "args": round_trip({} if args is None else args),
            }
        except InvalidInputError as error:
            raise InvalidInputError(f"The arguments are not JSON: {error}.") from None
        if (row := self.find(key, tenant)) is None:
            with suppress(IntegrityError):  # Another process has used the key meanwhile.
                return self._create(asked, key, tenant, actor, scope, repeats)
            row = self.find(key, tenant)
        assert row
        authorize(self._services.runtime, row, actor, "read")
        if row.input_digest != fingerprint(asked) and not self._is_same(row, asked):
            raise ConflictError(
                f"The key {key!r:.200} already made {call_id(row.id, 1)}, with another tool or other arguments. "
                "Use a new key for a new call, or the same arguments to get that one's result."
            )
        if row.segment == 0:
            self._services.enqueue_again(row)
        return Run(self._services, row)

    def by_id(self, call: str, tenant: str, viewer: str | None) -> CallResult:
        run_id, number = split_call_id(call)
        row = self._ledger.row(run_id, tenant)
        authorize(self._services.runtime, row, viewer, "read")
        if number != 1 or not self._tools or row.agent != self._tools.name:
            raise NotFoundError(f"{call} is no outside caller's call. Read it in the facts of {run_id}.")
        return self.result(Run(self._services, row))

    def result(self, run: Run) -> CallResult:
        snapshot = run.snapshot()
        result = CallResult(call_id(run.id, 1), "waiting", run)
        if snapshot.row.erased_at:
            raise ConflictError(f"{result.id} ended as {snapshot.status}, and its result has been erased.")
        if (call := snapshot.state.calls.get(1)) is not None:
            view = snapshot.open_call(result.id)
            unknown = outcome_is_unknown(call)
            why = snapshot.state.stuck or (view.reason if view else None)
            return replace(result, status="unknown" if unknown else "waiting", error=why, waiting_for=snapshot.reasons)
        outcome = snapshot.outcome(1)
        assert outcome
        if isinstance(outcome, f.CallSettled):
            result = replace(result, status=outcome.status, error=outcome.error, note=outcome.note)
            result = replace(result, repeated=outcome.repeated)
        elif outcome.happened:
            result = replace(result, status="done")
        else:
            result = replace(result, status="failed", error="It did not happen.")
        if result.status == "done":
            write = split_call_id(getattr(outcome, "done_by", None) or result.id)
            with self._ledger.database.read() as connection:
                result = replace(result, undone=claims.is_undone(connection, *write))
        if outcome.result is None:
            return result
        tool = self.known(self._ledger.load(run.tenant, snapshot.started.input)["tool"], run.tenant)
        json = self._ledger.load(run.tenant, outcome.result)
        return replace(result, json=json, value=tool.load_result(json) if tool else json)

    def find(self, key: str, tenant: str) -> RunRow | None:
        return self._ledger.find_by_key(tenant, self.tools.names, fingerprint(check_key(key)))

    def known(self, name: str, tenant: str) -> AnyTool | None:
        return self._services.runtime.known_tool(self.tools.name, name, tenant)

    def _is_same(self, row: RunRow, asked: dict[str, Any]) -> bool:
        if row.erased_at or (tool := self.known(asked["tool"], row.tenant)) is None:
            return False
        first = self._ledger.load(row.tenant, self._ledger.journal.fact(row, 1).input)
        return first["tool"] in tool.names and tool.is_same_call(first["args"], asked["args"])

    def _create(
        self, asked: dict[str, Any], key: str, tenant: str, actor: str | None, scope: str | None, repeats: str | None
    ) -> Run:
        self._check(asked["tool"], asked["args"], tenant, actor)
        call = self._services.runtime.asked(self.tools, tenant, 1, asked["tool"], asked["args"], id="", repeats=repeats)
        run = new_run(self._ledger, self.tools, asked, tenant, actor=actor, key=key, title=call.title)
        run = replace(run, facts=[*run.facts, f.CallRequested(calls=(call,), nonce=secrets.token_urlsafe(12))])
        if scope is not None:
            run.row.family = family_of(scope)
        row = self._ledger.create(run)
        self._services.dispatcher.enqueue([row])
        self._services.dispatcher.deliver(run.outbox_items)
        return Run(self._services, row)

    def _check(self, name: str, args: Any, tenant: str, actor: str | None) -> None:
        """Validate the call before anything is recorded, so that a mistake does not use up the key."""
        runtime = self._services.runtime
        tools = runtime.tools_of(self.tools.name)
        assert tools
        tool = None if name == CALL_TOOL else self.tools.tool(name)
        if tool is None and tools.catalog:
            try:
                tools.catalog.prepare(name, self._context(tenant, actor))
                tool = tools.catalog.find(name, tenant)
            except ToolError:
                return  # Its server is away or needs connecting, which the call itself waits for.
        if tool is None:
            raise NotFoundError(tools.explain_missing(name[:100]))
        tool.store(args)
