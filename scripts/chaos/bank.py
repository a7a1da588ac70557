"""The bank's own books. The verdict comes from these, and not from what the ledger believes."""

import time
from typing import NamedTuple

from tests.support.http_bank import HttpBank


class Booking(NamedTuple):
    invoice: str
    cents: int
    """Negative for a reversal."""
    key: str
    tool: str
    call: str
    pid: int
    version: int
    at: float


class Bank(HttpBank):
    def __init__(self, traps):
        super().__init__()
        self.bookings = []
        self._traps = traps
        self._keys = set()

    def append(self, order):
        """Takes the place of the issuer's list of bills, so that what its API accepts is booked here."""
        self._book(**order)

    def has(self, key):
        with self._lock:
            return key in self._keys

    def _pay(self, **order):
        if self._traps.springs("bank rate limit"):
            return {"refused": 429}
        self._book(**order)
        if self._traps.springs("bank's answer lost"):
            return {"lost": True}
        return {"paid": order["invoice"]}

    def _find(self, key):
        return {"found": key} if self.has(key) else None

    def _book(self, invoice, cents, key, tool, call, pid, version):
        with self._lock:
            if not (tool == "keyed" and key in self._keys):
                self._keys.add(key)
                sender = int(pid), int(version)
                self.bookings.append(Booking(invoice, int(cents), key, tool, call, *sender, time.time()))
