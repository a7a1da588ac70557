"""Calls from a caller that sends no key, and may be restarted at any moment: an MCP client.

Its scope is its tenant and actor. For each distinct request (a tool and its arguments) in a scope, a memo holds the
idempotency key of the latest call, so any process finds that call in one read. A request gets a new key only when it
can no longer mean that call.
"""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from onceward.app.application import Application
from onceward.app.calls import CallResult, family_of
from onceward.app.run import Run
from onceward.base.errors import ConflictError, NotFoundError
from onceward.base.serialization import decode
from onceward.catalog.inventory import InventoryItem
from onceward.catalog.mcp.config import WHOLE_RESULT
from onceward.definitions.arguments import without
from onceward.definitions.tool import AnyTool
from onceward.effects.deduplication import REPEAT_SECONDS
from onceward.ledger import claims, kv
from onceward.ledger.rows import RunRow, call_id, split_call_id

_LATEST, _ANSWERED = "latest call", "answered"


@dataclass(frozen=True)
class OpenTool:
    name: str
    description: str
    schema: dict[str, Any]
    writes: bool
    in_catalog: bool
    passed_on: dict[str, Any]
    """Its server's title, annotations, icons and output schema, in MCP's form."""


@dataclass(frozen=True)
class Answer:
    result: CallResult
    created_at: datetime
    updated_at: datetime
    cancelled: bool
    approval_id: str | None
    repeats: str | None
    """The id of the call that has already made this write."""
    whole: dict[str, Any] | None
    """The result as its MCP server gave it."""
    tool: AnyTool | None
    """None if it no longer exists."""

    @property
    def output_schema(self) -> dict[str, Any] | None:
        return (_passed_on(self.tool) or {}).get("outputSchema")

    @property
    def is_open(self) -> bool:
        return _is_open(self.result)


class KeylessCaller:
    def __init__(self, app: Application, tenant: str, actor: str) -> None:
        self._app = app
        self._calls = app._calls
        self._ledger = app._ledger
        self._tenant = tenant
        self._actor = actor
        self._scope = f"keyless {actor}"
        self._open = self._calls.tools
        self._catalog = app._services.catalogs.get(self._open.name)

    @property
    def public_url(self) -> str | None:
        return self._app._services.settings.public_url

    def tools(self) -> tuple[list[OpenTool], dict[str, str]]:
        """List the open tools, and the reason for each server that has never listed its own."""
        items: list[InventoryItem] = []
        missing: dict[str, str] = {}
        if self._catalog:
            inventory, missing = self._catalog.inventory(self._app._outside_a_run(self._tenant, self._actor))
            allowed = inventory.within(self._open.scopes)
            items = [
                each for name, each in inventory.items.items() if allowed(name) and not (each.hidden or each.fault)
            ]
        own = [_described(each, in_catalog=False) for each in self._open.listed]
        return [*own, *(_described(each.tool, in_catalog=True) for each in items)], missing

    def search(self, query: str, limit: int) -> dict[str, Any]:
        if self._catalog is None:
            raise NotFoundError("There is no catalog to search: every tool is listed.")
        ctx = self._app._outside_a_run(self._tenant, self._actor)
        return self._catalog.search(query, limit, ctx, self._open.scopes)

    def ask(self, name: str, args: Any, *, after: str | None = None) -> tuple[Run, bool]:
        """Find or create the call that a request means, and say if it is new. A finished run `after` is skipped."""
        if (tool := self._tool(name)) is None:
            raise NotFoundError(f"There is no tool {name!r:.80}.")
        if _is_plain_read(tool):
            return self._submit(tool, args, _new_memo(None)), True
        ask = [self._scope, tool.name, without(tool.significant(tool.validate(args)), tool.generated(args))]
        while True:
            with self._ledger.database.read() as connection:
                memo = kv.recall(connection, self._tenant, _LATEST, ask)
            if memo is None:
                self._swap(ask, None, _new_memo(None))
            elif (row := self._calls.find(memo["key"], self._tenant)) is None:
                with suppress(ConflictError):  # Another process has just made the call, with equivalent arguments.
                    return self._submit(tool, args, memo), True
            elif self._is_meant(tool, row, after):
                return Run(self._app._services, row), False
            else:
                with self._ledger.database.read() as connection:
                    was_sent = claims.holds_any(connection, row.id, 1)
                self._swap(ask, memo, _new_memo(call_id(row.id, 1) if was_sent else memo["repeats"]))

    def repeat(self, call: str) -> tuple[Run, bool]:
        """Request an earlier call once more. If it made a write, a person must approve the repeat."""
        run = self.find(call)
        self._calls.result(run)  # Raises if it has been erased.
        asked = run.snapshot().values(1)["input"]
        return self.ask(asked["tool"], asked["args"], after=run.id)

    def find(self, call: str) -> Run:
        """Get the run of a call by the call's id. Another caller's call is not found."""
        with suppress(NotFoundError):
            row = self._ledger.row(split_call_id(call)[0], self._tenant)
            if row.family == family_of(self._scope) and call == call_id(row.id, 1):
                return Run(self._app._services, row)
        raise NotFoundError(f"You have made no call {call!r:.80}.")

    def withdraw(self, run: Run) -> None:
        """Cancel a call. A write that has been sent cannot be taken back, and still gets its result."""
        with suppress(ConflictError):  # It has ended.
            run.cancel(actor=self._actor, reason="The caller withdrew it.")

    async def wait(self, run: Run, seconds: float) -> Answer:
        """Wait until the call has a result or needs someone, or the time is up."""
        with suppress(TimeoutError):
            await run._wait_async(seconds)
        return await asyncio.to_thread(self._answer, run)

    def mark_answered(self, answer: Answer) -> bool:
        """Record that the result is being sent, so the same request may mean a new call. False if already recorded."""
        if answer.is_open or (answer.tool and _is_plain_read(answer.tool)):
            return True
        with self._ledger.database.write() as connection:
            run_id, now = answer.result.run.id, self._ledger.database.now(connection)
            return kv.remember(connection, self._tenant, _ANSWERED, run_id, now, run_id=run_id, replace=False)

    def _tool(self, name: str) -> AnyTool | None:
        if tool := next((each for each in self._open.listed if each.name == name), None):
            return tool
        return self._catalog.find(name, self._tenant) if self._catalog else None

    def _submit(self, tool: AnyTool, args: Any, memo: dict[str, Any]) -> Run:
        return self._calls.submit(
            tool,
            args,
            key=memo["key"],
            tenant=self._tenant,
            actor=self._actor,
            scope=self._scope,
            repeats=memo["repeats"],
        )

    def _swap(self, ask: Any, old: dict[str, Any] | None, new: dict[str, Any]) -> None:
        """Compare and swap the memo. Of two processes that race, one changes it, and both then use its key."""
        with self._ledger.database.write() as connection:
            if old is None or kv.recall(connection, self._tenant, _LATEST, ask, lock=True) == old:
                # It holds only digests and ids, so it outlives an erasure, as the claims do.
                kv.remember(connection, self._tenant, _LATEST, ask, new, run_id=None, replace=old is not None)

    def _is_meant(self, tool: AnyTool, row: RunRow, after: str | None) -> bool:
        """Whether the same request still means this call. Where that is in doubt for a write, a person decides."""
        if row.erased_at:
            return False
        result = self._calls.result(Run(self._app._services, row))
        if "approval" in result.waiting_for or (tool.writes and _is_open(result)):
            return True
        with self._ledger.database.read() as connection:
            now = self._ledger.database.now(connection)
            answered_at: float | None = kv.recall(connection, self._tenant, _ANSWERED, row.id)
            last = claims.last_write(connection, row)
            was_sent = claims.holds_any(connection, row.id, 1)
            is_undone = claims.is_undone(connection, row.id, 1)
        other = last if last and last.run_id != row.id else None
        if row.id == after or is_undone:
            return _is_open(result)
        if not tool.writes:
            is_stale = now > row.updated_at + REPEAT_SECONDS or (other and other.sent_at >= row.created_at)
            return answered_at is None and not is_stale
        if answered_at is None:
            # A write that was asked for beside it and sent later does not count: the caller has both results to fetch.
            return not (other and other.asked_at > row.updated_at)
        if now > answered_at + REPEAT_SECONDS:
            return False
        return result.status == "denied" or (was_sent and not other and not tool.repeatable)

    def _answer(self, run: Run) -> Answer:
        result = self._calls.result(run)
        snapshot = run.snapshot()
        summary, call, files = snapshot.summary(), snapshot.open_call(result.id), snapshot.workspace()
        approval_id = call.approval_id if call else None
        tool = self._calls.known(snapshot.values(1)["input"]["tool"], self._tenant)
        is_whole = _passed_on(tool) is not None and files.exists(WHOLE_RESULT)
        return Answer(
            result=result,
            created_at=summary.created_at,
            updated_at=summary.updated_at,
            cancelled=summary.status == "cancelled",
            approval_id=approval_id,
            repeats=self._app.approval(approval_id).repeats if approval_id else None,
            whole=decode(files.read_bytes(WHOLE_RESULT)) if is_whole else None,
            tool=tool,
        )


def _is_plain_read(tool: AnyTool) -> bool:
    """Whether the tool is a read with no approval, which is never deduplicated."""
    return not (tool.writes or tool.approvals)


def _is_open(result: CallResult) -> bool:
    return result.status in ("waiting", "unknown")


def _new_memo(repeats: str | None) -> dict[str, Any]:
    """Make a memo. Its key is random, so that no caller with keys of its own can take it first."""
    return {"key": secrets.token_urlsafe(16), "repeats": repeats}


def _passed_on(tool: AnyTool | None) -> dict[str, Any] | None:
    """The metadata from the tool's MCP server, or None if it is not an MCP tool."""
    return getattr(tool, "passed_on", None)


def _described(tool: AnyTool, *, in_catalog: bool) -> OpenTool:
    return OpenTool(tool.name, tool.description, tool.schema, tool.writes, in_catalog, _passed_on(tool) or {})
