"""Builds the views of writes across runs, and their lines of CSV."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from sqlalchemy import Row

from onceward.app.export import as_csv
from onceward.app.views import EffectView, UndoAttempt, moment, optional_moment
from onceward.base.errors import ConfigurationError
from onceward.definitions.effects import ToolError
from onceward.ledger.index.rows import approvers_in
from onceward.ledger.rows import call_id
from onceward.state import facts as f
from onceward.state.describe import exit_code
from onceward.worker.runtime import Runtime

COLUMNS = (
    *("at", "id", "tenant", "agent", "run_id", "tool", "title", "args", "asked_by", "approved_by", "denied_by"),
    *("outcome", "reason", "ended_at", "attempts", "idempotency_key", "undoes", "undo_id", "undo_outcome", "undo_by"),
)


def read_effects(runtime: Runtime, rows: Sequence[Row[Any]], undos: Mapping[str, Row[Any]]) -> list[EffectView]:
    """Build the views of index rows. Arguments and reasons come from the facts, so the index holds no copy of them."""
    ledger, views = runtime.ledger, []
    runs = ledger.rows([row.run_id for row in rows])

    @cache
    def has_undo(agent: str, tool: str, tenant: str) -> bool:
        with suppress(ToolError, ConfigurationError):
            return runtime.undo_of(agent, tool, tenant) is not None
        return False

    for row in (each for each in rows if not runs[each.run_id].erased_at):
        run, write = runs[row.run_id], call_id(row.run_id, row.call)
        fact = ledger.journal.fact(run, row.args_seq)
        asked = fact.asked(row.call) if isinstance(fact, f.CallRequested) else fact
        explained = row.outcome_seq and row.outcome not in ("done", "undone")
        undo = _undo(undos.get(write), row.undone_by)
        being_undone = undo is not None and undo.outcome in ("waiting", "sending", "unknown", "done", "exited")
        stands = row.outcome in ("done", "exited") and not (row.undoes or being_undone)
        views.append(
            EffectView(
                id=write,
                run_id=row.run_id,
                agent=row.agent,
                tenant=row.tenant,
                tool=asked.tool,
                title=asked.shown_title,
                args=asked.args,
                at=moment(row.at),
                asked_by=row.asked_by,
                approved_by=approvers_in(row.approved_by),
                denied_by=row.denied_by,
                outcome=row.outcome,
                reason=_reason(ledger.journal.fact(run, row.outcome_seq)) if explained else None,
                ended_at=optional_moment(row.ended_at),
                attempts=row.attempts,
                idempotency_key=asked.key if isinstance(asked, f.IntentRecorded) else None,
                undoes=row.undoes,
                undo=undo,
                can_undo=stands and has_undo(row.agent, asked.tool, row.tenant),
            )
        )
    return views


def effects_as_csv(effects: Iterable[EffectView]) -> Iterator[str]:
    return as_csv(map(_line, effects), COLUMNS)


def _line(effect: EffectView) -> dict[str, Any]:
    undo = effect.undo
    return effect.model_dump() | {
        "approved_by": ", ".join(effect.approved_by),
        "undo_id": undo and undo.id,
        "undo_outcome": undo and undo.outcome,
        "undo_by": undo and undo.asked_by,
    }


def _undo(latest: Row[Any] | None, done_by: str | None) -> UndoAttempt | None:
    if latest is not None and done_by in (None, call_id(latest.run_id, latest.call)):
        return UndoAttempt(id=call_id(latest.run_id, latest.call), outcome=latest.outcome, asked_by=latest.asked_by)
    # The undo's own run may be erased, or private.
    return UndoAttempt(id=done_by, outcome="done", asked_by=None) if done_by else None


def _reason(fact: f.Fact) -> str | None:
    match fact:
        case f.CallSettled(repeated=False) | f.DoubtCleared() if code := exit_code(fact.result):
            return f"It exited with {code}."
        case f.CallSettled():
            return fact.error or fact.note
        case f.OutcomeContradicted():
            return fact.text
    return "It did not happen."
