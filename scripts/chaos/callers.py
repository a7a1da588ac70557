"""Outside callers, with a key or through the gateway. Each asks until it has a result, and notes what it is told."""

import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from onceward import CallResult, ConflictError, LedgerError
from onceward.app.keyless import KeylessCaller

CALLERS_AT_ONCE = 12
_CORRECTS_ONE_IN = 3


class Told(NamedTuple):
    result: CallResult
    at: float

    @property
    def is_final(self):
        return self.result.status not in ("waiting", "unknown")


@dataclass(eq=False)
class Caller:
    invoice: list
    corrects: bool
    """Whether the caller undoes its payment and pays again under a new key."""
    key: str
    gateway: KeylessCaller | None
    """The caller that `/mcp` would use. With one, `key` only labels the answers in `told`."""
    paid: CallResult | None = None
    undos_asked: int = 0


class Callers:
    def __init__(self, fleet, invoice):
        self.open = []
        self.told = defaultdict(list)
        """The answers that each key got, in order."""
        self.undone = set()
        """The calls whose undo was acknowledged."""
        self._desk, self._traps, self._invoice = fleet.desk, fleet.traps, invoice
        self._count = 0

    def work(self, *, starting):
        while starting and len(self.open) < CALLERS_AT_ONCE:
            self._count += 1
            name = f"{('call', 'gateway')[self._count % 2]}-{self._count}"
            gateway = KeylessCaller(self._desk, "default", name) if self._count % 2 else None
            self.open.append(Caller(self._invoice(name), self._count % _CORRECTS_ONE_IN == 0, name, gateway))
        for caller in list(self.open):
            with suppress(LedgerError):
                self._undo(caller) if caller.paid else self._pay(caller)

    def _pay(self, caller):
        invoice, tool, cents = caller.invoice

        def call(_):
            args = {"invoice": invoice, "cents": cents}
            if caller.gateway is None:
                return Told(self._desk.call(tool, args, key=caller.key, timeout=0), time.time())
            answer = caller.gateway._answer(caller.gateway.ask(tool, args)[0])
            if answer.result.status in ("done", "denied"):  # After any other, the same ask means a new call.
                caller.gateway.mark_answered(answer)
            return Told(answer.result, time.time())

        told = self.told[caller.key]
        with ThreadPoolExecutor() as pool:
            copies = 3 if not told and self._traps.springs("callers raced") else 1
            told += sorted(pool.map(call, range(copies)), key=lambda each: each.is_final)
        if sum(each.is_final for each in told) < 2:  # As if the first answer had been lost.
            return
        if caller.corrects and told[-1].result.status == "done":
            caller.paid = told[-1].result
        else:
            self.open.remove(caller)

    def _undo(self, caller):
        run = caller.paid.run
        if caller.undos_asked < 2:  # Two people ask for it.
            with suppress(ConflictError):  # Nothing is left to undo, or the run is stuck.
                run.undo(actor=f"clerk-{caller.undos_asked}")
                self.undone.add(caller.paid.id)
            caller.undos_asked += caller.paid.id in self.undone
        elif any(write.outcome == "undone" for write in run.writes()):
            caller.key, caller.corrects, caller.paid = f"{caller.key} again", False, None
