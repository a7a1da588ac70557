"""A run's audit trail: one flat line for each fact, which says on its own who decided what under which policy."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from onceward.app.snapshot import RunSnapshot
from onceward.app.timeline import in_order_of_time, read_entries
from onceward.base.serialization import as_text, clip, plain
from onceward.base.units import visible
from onceward.ledger import queries
from onceward.ledger.store import Ledger

COLUMNS = (
    *("at", "tenant", "agent", "run_id", "parent", "inherited_from", "seq", "hop", "kind", "actor", "text"),
    *("call_id", "tool", "args", "approval_id", "decision", "reason", "policy", "approvers", "idempotency_key", "hash"),
)
_LONGEST_CELL = 16_000  # Excel's limit is 32,767 UTF-16 units.


def trail(ledger: Ledger, run_id: str) -> Iterator[dict[str, Any]]:
    """Yield the audit lines of the run, then those of each descendant, oldest first."""
    top = RunSnapshot(ledger, run_id)
    yield from _lines(ledger, top)
    for row in top.descendants(queries.descendants):
        yield from _lines(ledger, RunSnapshot(ledger, row.id))


def as_json_lines(lines: Iterable[dict[str, Any]]) -> Iterator[str]:
    return (json.dumps(line) + "\n" for line in lines)


def as_csv(lines: Iterable[dict[str, Any]], columns: Sequence[str] = COLUMNS) -> Iterator[str]:
    """Yield the lines as CSV. The byte order mark tells Excel that it is UTF-8."""
    yield "\ufeff" + _row(columns)
    for line in lines:
        yield _row(_cell(line[name]) for name in columns)


def _row(cells: Iterable[str]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerow(cells)
    return text.getvalue()


def _cell(value: Any) -> str:
    """Format one cell. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = "" if value is None else clip(visible(as_text(value)), _LONGEST_CELL)
    first = unicodedata.normalize("NFKC", text.lstrip()[:1])
    return f"'{text}" if first in ("=", "+", "-", "@") or text.startswith(("\t", "\n")) else text


def _lines(ledger: Ledger, snapshot: RunSnapshot) -> Iterator[dict[str, Any]]:
    run = snapshot.row
    # What has been accepted belongs in the trail, though it has no place in the chain yet.
    for entry in in_order_of_time(read_entries(ledger, run, 1, run.seq, unread=snapshot.unread)):
        values = vars(entry) | {
            "at": plain(entry.at),
            "tenant": run.tenant,
            "agent": run.agent,
            "parent": run.parent_id,
            "text": clip(entry.long_text, 1000),
        }
        if entry.hash is None:
            values |= {"seq": None, "hop": None}
        yield {name: values[name] for name in COLUMNS} | {"data": plain(entry.data)}
