"""Faults that wait at a named point for whichever process comes by first. A trap is a file, so it outlives a kill."""

import os
import signal
import threading
import time
from functools import partial
from pathlib import Path


class Traps:
    def __init__(self, folder):
        self._set, self._sprung, self._frozen = (Path(folder, name) for name in ("set", "sprung", "frozen"))
        for each in (self._set, self._sprung, self._frozen):
            each.mkdir(parents=True, exist_ok=True)
        self._freezing = threading.Lock()

    def set(self, name):
        """Set a trap. Returns False if one of that name has not sprung yet."""
        if (self._set / name).exists():
            return False
        (self._set / name).touch()
        return True

    def clear(self):
        for trap in self._set.iterdir():
            trap.unlink(missing_ok=True)

    def springs(self, name):
        try:
            (self._set / name).rename(self._sprung / f"{name},{os.getpid()},{time.time()}")
        except FileNotFoundError:
            return False
        return True

    def collect(self):
        """Each trap that has sprung since the last call: its name, the process and the time."""
        for trap in sorted(self._sprung.iterdir()):
            name, pid, at = trap.name.split(",")
            trap.unlink()
            yield name, int(pid), float(at)

    def mark_frozen(self, pid, frozen=True):
        """Record a freeze in a file, so that it is known before the process's trap has been collected."""
        mark = self._frozen / str(pid)
        mark.touch() if frozen else mark.unlink(missing_ok=True)

    def is_frozen(self, pid):
        return (self._frozen / str(pid)).exists()

    def kill_at(self, name):
        if self.springs(name):
            os.kill(os.getpid(), signal.SIGKILL)

    def freeze_at(self, name):
        with self._freezing:
            if not self.is_frozen(os.getpid()) and self.springs(name):
                self.mark_frozen(os.getpid())
                signal.raise_signal(signal.SIGSTOP)

    def tamper_with_requests(self, engine):
        """The local engine is sent no events, only these requests."""

        def unreliable(request, about):
            if not self.springs("event dropped"):
                for _ in range(1 + self.springs("event doubled")):
                    request(about)

        for name in ("start", "wake", "deliver"):
            setattr(engine, name, partial(unreliable, getattr(engine, name)))

    def tamper_with_events(self, client):
        send = client.send_sync

        def unreliable(events, **options):
            if self.springs("event dropped"):
                return []
            if self.springs("event doubled"):
                batch = events if isinstance(events, list) else [events]
                # With no id, or the engine would know it for a repeat.
                send([event.model_copy(update={"id": ""}) for event in batch], **options)
            return send(events, **options)

        client.send_sync = unreliable
