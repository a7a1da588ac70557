"""What reads and writes share: finding the tool, checking its arguments, and turning its answer into facts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from onceward.base.errors import InvalidInputError, LedgerError
from onceward.base.redaction import explain, redact, scrub, scrub_message
from onceward.base.serialization import as_json, clip, plain
from onceward.base.units import seconds
from onceward.definitions.context import Context
from onceward.definitions.effects import ToolError
from onceward.definitions.pending import Pending
from onceward.definitions.tool import AnyTool
from onceward.definitions.toolbox import ReconnectError, SetupError
from onceward.ledger.blobs import save_changes, with_changes
from onceward.state import facts as f
from onceward.state.derive import edit_note
from onceward.state.run import Call
from onceward.telemetry.tracing import watch_tool
from onceward.worker.hop import Hop
from onceward.worker.task import Task

_CATALOG_RETRIES = 3
_CATALOG_SECONDS = 120
_REFRESH_SECONDS = 120
_PATHS_NAMED = 20


@dataclass(frozen=True)
class Bound:
    """A call with today's tool and its validated arguments."""

    call: Call
    tool: AnyTool
    stored: dict[str, Any]
    """Fully defaulted, as JSON: what is approved and recorded."""
    ctx: Context

    @property
    def args(self) -> Any:
        """The arguments, made afresh from `stored`, so that no callback can change what another is given."""
        return self.tool.validate(plain(self.stored))

    @property
    def has_checks(self) -> bool:
        """Whether the checks before the call may have to wait for a user's callback or a token's issuer."""
        return bool(self.tool.approvals or self.tool.identity or self.tool.connectors or self.call.request)

    async def invoke(self) -> Any:
        return await watch_tool(self.tool.name, self.ctx, self.tool.invoke, self.args)


async def bind(
    hop: Hop, call: Call, key: str | None = None
) -> Bound | f.CallSettled | f.AttemptFailed | f.CallHeld | f.RunStuck:
    try:
        await _prepare_catalog(hop, call)
        tool = hop.runtime.find_tool(hop.row.agent, call.tool, hop.row.tenant, call.undoes)
    except ReconnectError as error:
        return to_reconnect(call, error)
    except SetupError as error:
        return f.RunStuck(reason=f"{redact(str(error))} Then retry the run.")
    except ToolError as error:
        if not error.retry or call.failures >= _CATALOG_RETRIES:
            return failed(call, redact(str(error)))
        retry_at = hop.retry_at(call.failures, error.retry_after)
        return f.AttemptFailed(call=call.number, error=redact(str(error)), retry_at=retry_at)
    if tool is None:
        return no_such_tool(hop, call)
    try:
        stored = tool.store(plain(hop.args_of(call)))
    except InvalidInputError as error:
        return failed(call, f"{error} Nothing was run. Correct them to fit: {clip(as_json(tool.schema), 2000)}")
    if lacking := ", ".join(sorted(tool.scopes.difference(hop.tools_for(call).scopes))):
        caller = (call.undoes and call.undoes.agent) or hop.row.agent
        return failed(call, f"Not run: {tool.name!r} needs the scope {lacking}, which {caller!r} lacks.")
    if tool.needs_deps and hop.runtime.deps is None:
        return f.RunStuck(reason=f"Tool {tool.name!r} needs ctx.deps. Give Onceward(deps=...), then retry the run.")
    return Bound(call, tool, stored, hop.context(call, stored, key))


async def _prepare_catalog(hop: Hop, call: Call) -> None:
    tools = hop.tools_for(call)
    if not (toolbox := tools.catalog) or tools.declared(call.tool):
        return
    ctx = hop.context(call, None)
    task = Task.of(lambda: toolbox.prepare(call.tool, ctx), _CATALOG_SECONDS, ctx.interrupted)
    if not await hop.wait_for(task) and task.abandon():
        raise ToolError("Nothing was run: the catalog did not answer in time.", retry=True)
    if task.error:
        raise task.error if isinstance(task.error, LedgerError | ToolError) else ToolError(explain(task.error))


def no_such_tool(hop: Hop, call: Call) -> f.CallSettled:
    return failed(call, hop.tools.explain_missing(call.tool))


def to_reconnect(call: Call, error: ReconnectError) -> f.CallHeld:
    return f.CallHeld(call=call.number, hold="reconnect", reason=redact(str(error)), connector=error.connector)


def pending(hop: Hop, call: Call, value: Pending) -> f.CallPending:
    until = None if value.timeout is None else hop.now + seconds(value.timeout)
    return f.CallPending(call=call.number, hold=value.hold, note=scrub(value.note, hop.row.tenant), until=until)


def failed(call: Call, error: str) -> f.CallSettled:
    return f.CallSettled(call=call.number, status="failed", error=error, note=edit_note(call))


def refused(hop: Hop, bound: Bound, error: ToolError) -> f.Fact:
    """The fact for an attempt that did nothing: try again later, or tell the caller."""
    call, text = bound.call, scrub_message(str(error)).strip() or "The tool failed, and gave no reason."
    if isinstance(error, ReconnectError):
        return to_reconnect(call, error)
    if isinstance(error, SetupError):
        return f.RunStuck(reason=f"{text} Then retry the run.")
    if error.retry and call.failures < bound.tool.retries:
        return f.AttemptFailed(call=call.number, error=text, retry_at=hop.retry_at(call.failures, error.retry_after))
    if call.doubts:
        reason = f"The last attempt did nothing ({text}), but an earlier one may have happened."
        return f.CallHeld(call=call.number, hold="unknown_outcome", reason=reason)
    return failed(call, f"{text} (tried {call.failures + 1} times)" if error.retry and call.failures else text)


def keep_files(hop: Hop, outcomes: Sequence[tuple[Bound, f.Fact]]) -> list[f.Fact]:
    """Save, in order, the files that each call changed if it returned, and add them to its fact."""
    facts: list[f.Fact] = []
    manifest = hop.state.workspace
    for bound, fact in outcomes:
        returned = isinstance(fact, f.CallPending) or (isinstance(fact, f.CallSettled) and fact.status == "done")
        if returned and (changes := bound.ctx.files._changes):
            try:
                manifest = save_changes(hop.ledger.blobs, hop.row.tenant, manifest, changes)
            except InvalidInputError as error:
                facts.append(failed(bound.call, f"Its files clash with another call's, and were not saved: {error}"))
                continue
            except LedgerError:
                if not bound.tool.writes:
                    raise
                manifest = with_changes(manifest, changes)
            fact = fact.model_copy(update={"files": f.Saved(manifest=manifest, paths=tuple(changes)[:_PATHS_NAMED])})
        if returned and isinstance(fact, f.CallSettled) and (shown := bound.ctx.files._shown):
            attached = tuple(f.Attached(path=x.path, size=x.size, digest=x.digest, page=page) for x, page in shown)
            fact = fact.model_copy(update={"attached": attached})
        facts.append(fact)
    return facts


def not_json(tool: AnyTool, error: InvalidInputError) -> str:
    return f"The result of {tool.name!r} is not JSON: {error}. The tool must return text, numbers, lists and dicts."


def result_of_write(hop: Hop, tool: AnyTool, value: Any) -> f.Content:
    """Store a write's result. The write has happened, so a result that cannot be stored is no failure."""
    try:
        return hop.ledger.store_result(hop.row.tenant, scrub(plain(value), hop.row.tenant))
    except Exception as error:
        trouble = not_json(tool, error if isinstance(error, InvalidInputError) else InvalidInputError(explain(error)))
    return hop.ledger.store(hop.row.tenant, f"Done; do not repeat it. {trouble}")


async def refresh(hop: Hop, calls: Sequence[Call]) -> list[f.Fact]:
    """The hop that renews credentials after a wait, before any intent is recorded.

    A transient fault is left for the call itself to meet, which checks again and has retries to spend.
    """
    held: dict[int, f.Fact] = {}
    fresh = []
    for name in dict.fromkeys(name for call in calls for name in call.connectors):
        needing = [call for call in calls if name in call.connectors]
        ctx = hop.context(needing[0], None)
        hop.require_time(_REFRESH_SECONDS, f"Refreshing {name!r}")
        task = Task.of(partial(hop.runtime.ensure_credentials, [name], ctx), _REFRESH_SECONDS, ctx.interrupted)
        # Not given up on a cancel: a token that was rotated and not saved would cost the grant.
        if not await hop.wait_for(task, give_up=lambda: False) and task.abandon():
            continue
        if isinstance(task.error, LedgerError):
            raise task.error
        if isinstance(task.error, ReconnectError):
            held |= {call.number: to_reconnect(call, task.error) for call in needing}
        elif task.error is None:
            fresh.append(name)
    return [f.ConnectorsRefreshed(connectors=tuple(fresh)), *held.values()]
