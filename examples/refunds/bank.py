"""A stand-in for a payment provider. Like a real one, it keeps its own books and honours idempotency keys."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Transfer:
    customer: str
    cents: int
    """Negative for a reversal."""


class Bank:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._execute("CREATE TABLE IF NOT EXISTS transfers (key TEXT UNIQUE, customer TEXT, cents INTEGER)")

    def pay(self, customer: str, cents: int, *, key: str) -> Transfer:
        self._execute("INSERT OR IGNORE INTO transfers VALUES (?, ?, ?)", key, customer, cents)
        return Transfer(customer, cents)

    def reverse(self, transfer: Transfer, *, key: str) -> Transfer:
        return self.pay(transfer.customer, -transfer.cents, key=key)

    def transfers(self) -> list[Transfer]:
        return [Transfer(*row) for row in self._execute("SELECT customer, cents FROM transfers ORDER BY rowid")]

    def _execute(self, sql: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._file)) as connection, connection:
            return connection.execute(sql, values).fetchall()
