"""Proof that an attempt at a write can no longer send. Until there is some, nobody may say that it did not happen.

An attempt has stopped once its tool has returned or its process is dead. A process knows that of its own attempts,
and sees it of its neighbours'. Beside a SQLite file, each process holds a file lock, which also works across
containers and restarts. On Postgres the sender may be on another host, so a write without a key is sent under a
watchdog, and the ledger records when that will have fired.
"""

import logging
import os
import secrets
import socket
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from onceward.base.debugger import is_editor_attached
from onceward.base.errors import LedgerError
from onceward.ledger import kv, processes
from onceward.ledger.database import Database
from onceward.ledger.processes import is_dead, is_local, this_process
from onceward.ledger.rows import RunRow
from onceward.state.facts import Sender

_RENEWED = "watchdog"
_CLOCK_MARGIN = 1.1
_RETRY_PAUSE = 1

_running: set[str] = set()  # For the whole process, which may have opened one ledger twice.

logger = logging.getLogger("onceward")


@dataclass(frozen=True)
class SenderStatus:
    stopped_at: float | None
    """None while it may still send."""
    watchdog_at: float | None
    """For a sender on another host: when its watchdog will have killed it, unless it is renewed first."""
    provable: bool
    """Whether its end can be proved, so that no person need state it."""


class Senders:
    def __init__(self, database: Database, period: float | None) -> None:
        """`period` is the watchdog's, in seconds. With none, a death on another host cannot be proved."""
        self.longest_wait = (period or 0) * _CLOCK_MARGIN
        """The seconds from an attempt's last renewal to the proof of its death."""
        self._database = database
        self._period = None if database.sqlite else period
        self._lock = threading.Lock()
        self._attempts: set[str] = set()
        self._watched: dict[str, tuple[RunRow, processes.Watchdog]] = {}
        self._renewing = False
        self._owner: tuple[int, str, FileLock | None] | None = None

    def begin(self, run: RunRow, *, keyless: bool) -> str:
        """The id of a new attempt, which counts as running until `end`. Call it before the intent's transaction."""
        with self._lock:
            attempt = f"{self._name()}.{secrets.token_urlsafe(4)}"
            if keyless and self._period and processes.can_arm() and not is_editor_attached():
                if not self._renewing:  # First, so that no watchdog is armed which nothing would put off.
                    threading.Thread(target=self._renew, name="onceward-watchdog", daemon=True).start()
                    self._renewing = True
                self._watched[attempt] = run, processes.Watchdog(processes.clock() + self._period)
            self._attempts.add(attempt)
            _running.add(attempt)
        return attempt

    def describe(self, attempt: str, now: float) -> Sender:
        """The sender, for the intent. `now` was read after `begin`, so the watchdog fires before the recorded time."""
        until = round(now + self.longest_wait, 3) if attempt in self._watched else None
        return Sender(id=attempt, process=this_process(), host=socket.gethostname(), until=until)

    def end(self, attempt: str) -> None:
        with self._lock:
            _running.discard(attempt)
            self._attempts.discard(attempt)
            if attempt in self._watched:
                self._watched.pop(attempt)[1].cancel()

    def record_end(self, run: RunRow, attempt: str) -> None:
        """Record an end that the run may never hear of. Otherwise other processes would wait until this one exits.

        It goes by the attempt's id: if its intent was never committed, another worker's attempt has its number.
        """

        def record() -> None:
            while self._owner:
                try:
                    with self._database.write() as connection:
                        now = self._database.now(connection)
                        kv.remember(connection, run.tenant, _RENEWED, attempt, now, run_id=run.id)
                    return
                except LedgerError:
                    time.sleep(_RETRY_PAUSE)

        threading.Thread(target=record, name="onceward-sender", daemon=True).start()

    def status(self, sender: Sender, tenant: str) -> SenderStatus:
        with self._database.read() as connection:
            now = self._database.now(connection)  # First: a renewal that comes after this look comes too late.
            until = kv.recall(connection, tenant, _RENEWED, sender.id) or sender.until
        if sender.process == this_process():
            if sender.id in _running:  # Whatever the ledger's clock says.
                return SenderStatus(None, None, True)
            gone = True
        elif self._database.sqlite:
            gone = self._is_unlocked(sender.id.partition(".")[0])
        else:
            gone = is_dead(sender.process)
        if gone or (until and until < now):
            return SenderStatus(min(now, until or now), None, True)
        if self._database.sqlite or is_local(sender.process):
            return SenderStatus(None, None, True)
        return SenderStatus(None, until, bool(until))

    def close(self) -> None:
        """Release the file lock. If an attempt is still running, it is kept until the process ends."""
        with self._lock:
            if self._owner and self._owner[0] == os.getpid() and not self._attempts:
                (_, _, lock), self._owner = self._owner, None
                if lock:
                    lock.release()
                    Path(lock.lock_file).unlink(missing_ok=True)

    def _name(self) -> str:
        if self._owner is None or self._owner[0] != os.getpid():
            if self._owner:  # A fork has neither its parent's timers nor its threads.
                self._attempts, self._watched, self._renewing = set(), {}, False
            name = secrets.token_hex(4)
            lock = self._file_lock(name) if self._database.sqlite else None
            if lock:
                lock.acquire()
            self._owner = os.getpid(), name, lock
        return self._owner[1]

    def _file_lock(self, name: str) -> FileLock:
        folder = Path(str(self._database.url.database)).resolve().with_name(".onceward-workers")
        return FileLock(folder / name, blocking=False, thread_local=False)

    def _is_unlocked(self, name: str) -> bool:
        try:
            with self._file_lock(name):
                return True
        except Timeout:
            return False

    def _renew(self) -> None:
        """Renew each watchdog once the ledger has its new time, so that only a frozen or cut-off process dies."""
        assert self._period
        while True:
            time.sleep(self._period / 8)
            with self._lock:
                self._renewing = bool(self._watched)
                if not self._renewing:
                    return
                deadline = processes.clock() + self._period
                due = {key: x for key, x in self._watched.items() if x[1].deadline < deadline - self._period / 8}
            try:
                self._record_renewal(due)
            except Exception as error:  # If this thread ended, the watchdog would kill a healthy process.
                logger.warning("The watchdog of a write under way could not be put off: %s", error)
                continue
            with self._lock:
                for attempt in due.keys() & self._watched.keys():
                    due[attempt][1].set(deadline)

    def _record_renewal(self, attempts: dict[str, tuple[RunRow, processes.Watchdog]]) -> None:
        if attempts:
            with self._database.write() as connection:
                until = self._database.now(connection) + self.longest_wait
                for attempt, (run, _) in attempts.items():
                    kv.remember(connection, run.tenant, _RENEWED, attempt, until, run_id=run.id)
