"""Turns a framework's tool call into a keyed call.

A framework that starts again makes up new call ids, so the key is made of what a retry has too: the job's name, the
tool, its arguments, and how many such writes the model has already been told of. It knows that from marks, which go
into the framework's history with each result.
"""

import asyncio
import re
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import count, islice
from typing import Any, Generic, TypeAlias, TypeVar

from onceward.app.calls import UNDONE, CallResult
from onceward.app.run import Run
from onceward.base.errors import ConfigurationError, ConflictError, InvalidInputError, NotFoundError
from onceward.base.names import check_actor, check_tenant
from onceward.base.serialization import as_text, fingerprint, parse
from onceward.definitions.arguments import without
from onceward.definitions.effects import ToolError
from onceward.definitions.tool import AnyTool
from onceward.definitions.toolbox import CALL_TOOL, unwrapped
from onceward.ledger import claims
from onceward.ledger.rows import RunRow
from onceward.service import Onceward
from onceward.state import facts as f
from onceward.state.decide import ENDED

C = TypeVar("C")
M = TypeVar("M", bound=Container[str])
T = TypeVar("T")
PerRun: TypeAlias = Callable[[C], T] | T
"""A value, or a function of the framework's context that gives it."""

_MARK_LENGTH = 12
_MARK_IN_TEXT = re.compile(rf"\[ref ([0-9a-f]{{{_MARK_LENGTH}}})\]")
UNKNOWN = "The outcome is unknown: it may have happened. Do not repeat it, and do not say that it was done or failed."


@dataclass(frozen=True)
class History(Generic[M]):
    """What comes before a call in the framework's conversation."""

    call_id: str
    told: M
    """The marks of earlier results."""
    ahead: Sequence[Any] = ()
    """The arguments of the same tool's earlier calls in the same reply."""


@dataclass(frozen=True)
class Answer:
    """What the model is to be told, or else why the framework must pause."""

    content: Any = None
    failed: bool = False
    mark: str | None = None
    pause: dict[str, Any] = field(default_factory=dict)

    @property
    def marked_text(self) -> str:
        """The content with its mark appended, for a result that has no metadata hidden from the model."""
        return as_text(self.content) + (f"\n[ref {self.mark}]" if self.mark else "")

    def to_carry(self, told: Iterable[str]) -> dict[str, Any]:
        """Return metadata with every mark so far, so that none is lost when messages are trimmed or summarized."""
        return {"onceward": sorted({*told, *([self.mark] if self.mark else [])})}


def carried(attachments: Iterable[Any]) -> set[str]:
    return {mark for each in attachments if isinstance(each, dict) for mark in each.get("onceward", ())}


def marks_in(results: Iterable[Any]) -> set[str]:
    return {mark for each in results if isinstance(each, str) for mark in _MARK_IN_TEXT.findall(each)}


def may_write(tool: AnyTool) -> bool:
    return tool.writes or tool.name == CALL_TOOL


def parsed(arguments: str) -> Any:
    """Parse a call's arguments. Text that is not JSON is passed on, to be refused like any other wrong arguments."""
    try:
        return parse(arguments or "{}")
    except InvalidInputError:
        return arguments


@dataclass(frozen=True)
class _Call:
    job: str
    tenant: str
    actor: str | None
    tool: str
    args: Any
    writes: bool = True
    occurrence: str = ""
    """Stands for the nth time that the job wants this done, however many tries that takes."""
    tries: int = 0
    earlier: RunRow | None = None
    """The run that already has the key."""

    @property
    def key(self) -> str:
        return fingerprint(self.occurrence, self.tries)


class Jobs(Generic[C]):
    def __init__(
        self, app: Onceward, job: PerRun[C, str], actor: PerRun[C, str | None], tenant: PerRun[C, str]
    ) -> None:
        self._app, self._calls = app, app._calls
        self._job, self._actor, self._tenant = job, actor, tenant
        self.tools = list(self._calls.tools.tools.values())

    def call(self, ctx: C, tool: str, args: Any, history: History[Any]) -> Answer:
        call = self._asked(ctx, tool, args)
        if isinstance(submitted := self._submit(call, history), Answer):
            return submitted
        return self._answer(submitted[0], submitted[1].wait())

    async def acall(self, ctx: C, tool: str, args: Any, history: History[Any]) -> Answer:
        call = self._asked(ctx, tool, args)
        if isinstance(submitted := await asyncio.to_thread(self._submit, call, history), Answer):
            return submitted
        return await asyncio.to_thread(self._answer, submitted[0], await submitted[1])

    def withdraw(self, ctx: C, tool: str, args: Any, history: History[Any]) -> Answer | None:
        """Cancels the call, and says how it ended. None if it was never made."""
        call = self._keyed(self._asked(ctx, tool, args), history)
        if call.earlier is None:
            return None
        run = self._run(call)
        with suppress(ConflictError):  # It has ended.
            run.cancel(actor=call.actor, reason="The caller withdrew it.")
        answer = self._answer(call, run.wait())
        return Answer(UNKNOWN, failed=True) if answer.pause else answer  # It was sent, and is still being looked up.

    def is_changed(self, ctx: C, tool: str, asked: Any, args: Any, history: History[Any]) -> bool:
        """Whether a call was made with the arguments `asked`, and `args` would make another."""
        first, second = (self._keyed(self._asked(ctx, tool, each), history) for each in (asked, args))
        return first.earlier is not None and first.occurrence != second.occurrence

    def _asked(self, ctx: C, tool: str, args: Any) -> _Call:
        job, actor, tenant = (each(ctx) if callable(each) else each for each in (self._job, self._actor, self._tenant))
        if not isinstance(job, str) or not job:
            raise ConfigurationError(f"The job's name is {job!r:.80}. Give text that a retry of this work also has.")
        if tool == CALL_TOOL:
            tool, args = unwrapped(args) or (tool, args)
        return _Call(job, check_tenant(tenant), None if actor is None else check_actor(actor), tool, args)

    def _submit(self, call: _Call, history: History[Any]) -> tuple[_Call, Run] | Answer:
        try:
            call = self._keyed(call, history)
            return call, self._run(call)
        except (InvalidInputError, NotFoundError) as error:
            return Answer(f"Not done. {error}", failed=True)

    def _run(self, call: _Call) -> Run:
        return self._calls.submit(
            call.tool, call.args, key=call.key, tenant=call.tenant, actor=call.actor, scope=f"job:{call.job}"
        )

    def _keyed(self, call: _Call, history: History[Any]) -> _Call:
        tool = self._tool(call)
        writes = tool is None or tool.writes
        digest = _digest(tool, call.args)
        same = fingerprint("job", call.job, tool.name if tool else call.tool, digest)
        if writes:
            siblings = [inner[1] if (inner := unwrapped(x)) and inner[0] == call.tool else x for x in history.ahead]
            ahead = sum(_digest(tool, each) == digest for each in siblings)
            untold = (each for n in count() if (each := fingerprint(same, n))[:_MARK_LENGTH] not in history.told)
            occurrence = next(islice(untold, ahead, None))
        else:  # Only a read that needs approval has to be found by a retry.
            occurrence = same if tool and tool.approvals else fingerprint(same, history.call_id)
        call = self._found(replace(call, writes=writes, occurrence=occurrence))
        while call.earlier:
            following = self._found(replace(call, tries=call.tries + 1))
            if not (following.earlier or self._is_used_up(call, call.earlier, history)):
                break
            call = following
        return call

    def _tool(self, call: _Call) -> AnyTool | None:
        tools = self._app._services.runtime.tools_of(self._calls.tools.name)
        if tools and tools.catalog and not tools.declared(call.tool):
            with suppress(ToolError):
                tools.catalog.prepare(call.tool, self._app._outside_a_run(call.tenant, call.actor))
        return self._calls.known(call.tool, call.tenant)

    def _found(self, call: _Call) -> _Call:
        return replace(call, earlier=self._calls.find(call.key, call.tenant))

    def _is_used_up(self, call: _Call, row: RunRow, history: History[Any]) -> bool:
        """Whether a new try is due: a read's result or a write's failure is reused only if the job paused for it."""
        if row.erased_at:
            return not call.writes
        if row.status not in ENDED:
            return False
        if call.writes and self._calls.result(Run(self._app._services, row)).status in ("done", "unknown"):
            return False
        return call.key[:_MARK_LENGTH] in history.told or not self._waited(row)

    def _waited(self, row: RunRow) -> bool:
        return any(
            isinstance(fact, f.ApprovalRequested | f.CallPending | f.RunStuck)
            or (isinstance(fact, f.CallHeld) and fact.hold != "backoff")
            for fact in (entry.fact for entry in self._app._ledger.journal.entries(row))
        )

    def _edit(self, row: RunRow) -> str | None:
        facts = (entry.fact for entry in self._app._ledger.journal.entries(row))
        edits = [each.args for each in facts if isinstance(each, f.ApprovalAnswered) and each.args is not None]
        return f"The arguments as edited: {as_text(edits[-1])}" if edits else None

    def _is_undone_by_its_job(self, row: RunRow, result: CallResult) -> bool:
        """Whether the same job undid the write. If its retry were told, it would write again and get the old undo."""
        with self._app._ledger.database.read() as connection:
            undos = claims.conflicting(connection, row, 1, [claims.undo_key(result.id)])
        return any(x.run_id != row.id and self._app._ledger.row(x.run_id).family == row.family for x in undos)

    def _answer(self, call: _Call, run: Run) -> Answer:
        row = run.snapshot().row  # Before the result, which can only be newer.
        result = self._calls.result(run)
        if result.status == "waiting" or (result.status == "unknown" and row.status not in ENDED):
            return Answer(pause=_pause(call, result))
        if result.status == "unknown":  # With no mark, so that asking again finds this call.
            return Answer(UNKNOWN, failed=True)
        mark = call.key[:_MARK_LENGTH] if self._waited(row) else None
        if result.status != "done":
            again = "A new call would try again." if result.status == "failed" else None
            why = [f"Not done ({result.status}).", result.note, result.error, again]
            return Answer(" ".join(filter(None, why)), failed=True, mark=mark)
        if result.undone and not self._is_undone_by_its_job(row, result):
            return Answer(UNDONE, failed=True, mark=call.occurrence[:_MARK_LENGTH])
        note = " ".join(filter(None, [result.note, self._edit(row), _made_earlier(call)]))
        content = {"result": result.json, "note": note} if note else "Done." if result.json is None else result.json
        return Answer(content, mark=call.occurrence[:_MARK_LENGTH] if call.writes else mark)


def _digest(tool: AnyTool | None, args: Any) -> str:
    """Digest the arguments, so that equivalent ones give the same value."""
    with suppress(InvalidInputError):
        args = without(tool.significant(tool.validate(args)), tool.generated(args)) if tool else args
    return fingerprint(args)


def _made_earlier(call: _Call) -> str | None:
    if call.earlier is None or call.earlier.status not in ENDED:
        return None
    at = f"{datetime.fromtimestamp(call.earlier.updated_at, UTC):%Y-%m-%d %H:%M} UTC"
    return f"Done once for this job, at {at}, and not sent again." if call.writes else f"Read at {at}."


def _pause(call: _Call, result: CallResult) -> dict[str, Any]:
    return {
        "status": result.status,
        "waiting_for": list(result.waiting_for),
        "tool": call.tool,
        "args": call.args,
        "run_id": result.run.id,
        "call_id": result.id,
    }
