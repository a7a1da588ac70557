"""What the warehouse needs of a database, and how a result is capped."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, Protocol

from connectors.warehouse.settings import QueryLimits
from connectors.warehouse.tables import Table

_EXACT_TO_THE_CENT = 10**13


@dataclass(frozen=True)
class Rows:
    columns: list[str]
    rows: list[list[Any]]
    cut: Literal["rows", "bytes"] | None = None
    """The limit that truncated the result, if any."""


class WarehouseDatabase(Protocol):
    dialect: str
    explain: str
    """The prefix that makes a query return its plan, in the last column, without running."""

    def tables(self) -> list[Table]:
        """List the tables that this login may read."""

    def read(self, sql: str, limits: QueryLimits) -> Rows:
        """Run `sql` so that the database changes nothing, whatever it says. Raises WarehouseError."""


def capped(columns: list[str], cursor: Iterable[Sequence[Any]], limits: QueryLimits) -> Rows:
    rows: list[list[Any]] = []
    size = 0
    for raw in cursor:
        if len(rows) == limits.rows:
            return Rows(columns, rows, "rows")
        row = list(map(_as_json, raw))
        if (size := size + len(json.dumps(row)) + len(", ")) > limits.bytes:
            return Rows(columns, rows, "bytes")
        rows.append(row)
    return Rows(columns, rows)


def _as_json(value: Any) -> Any:
    match value:
        case Decimal() if value.is_finite() and abs(value) < 2**63 and value.as_tuple().exponent == 0:
            return int(value)
        case Decimal():
            return float(value) if value.is_finite() and abs(value) < _EXACT_TO_THE_CENT else str(value)
        case float() if not math.isfinite(value):
            return str(value)
        case bytes():
            return f"\\x{value.hex()}"
    return value
