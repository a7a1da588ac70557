"""Restarts `onceward dev` when the project's code changes."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

_INTERVAL = 0.4
RESTARTED = "_ONCEWARD_DEV_PORT"
"""In a restarted process's environment: the port that the first one had."""


class Reloader:
    def __init__(self) -> None:
        self._began = time.time()
        self._environment = dict(os.environ)  # From before `.env` is read, so that a change to it counts.
        self._here = Path.cwd()

    def watch(self, stop: Callable[[], None]) -> None:
        """Calls `stop`, on a thread, once a module that the project has imported changes."""

        def watching() -> None:
            self._wait_for(self._imported)
            stop()

        threading.Thread(target=watching, name="onceward-reload", daemon=True).start()

    def wait_for_any_change(self) -> None:
        """Wait for a change to any source file. After a failed import, the app's own files are not known."""
        self._wait_for(self._sources)

    def restart(self, port: int) -> NoReturn:
        sys.stdout.flush()
        sys.stderr.flush()
        os.dup2(sys.stdout.fileno(), 1)  # Undoes `reserve_stdout`.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], self._environment | {RESTARTED: str(port)})

    def _wait_for(self, files: Callable[[], Iterable[Path]]) -> None:
        while True:
            time.sleep(_INTERVAL)
            for path in (self._here / ".env", *files()):
                with suppress(OSError):  # An editor is just replacing it.
                    if self._began < path.stat().st_mtime <= time.time():
                        return

    def _imported(self) -> Iterator[Path]:
        here = os.fspath(self._here) + os.sep
        for module in list(sys.modules.values()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and file.startswith(here) and "site-packages" not in file:
                yield Path(file)

    def _sources(self) -> Iterator[Path]:
        for folder, inner, names in os.walk(self._here):
            inner[:] = [x for x in inner if not x.startswith(".") and x not in ("site-packages", "node_modules")]
            yield from (Path(folder, name) for name in names if name.endswith(".py"))
