"""Finds what would make a workflow's code do something else when it is run again."""

import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any
from unittest.mock import patch

from onceward.workflows.loop import WorkflowLoop

NOT_DETERMINISTIC = (
    "The workflow did something else when it was run again from its record. Take ids from flow.uuid() and the time "
    "from flow.now(), and read whatever else can change in a tool."
)

_CLOCKS = {"datetime.now", "datetime.utcnow", "datetime.today", "date.today", "time", "time_ns"}
_LIBRARIES = (str(Path(__file__).parent.parent), *(sysconfig.get_path(each) for each in ("stdlib", "purelib")))


@contextmanager
def watch_clocks() -> Iterator[dict[str, None]]:
    """A message for each line of a workflow that reads the real clock.

    A replay does not show these: it follows within a second, when today's date is still the same.
    """
    found: dict[str, None] = {}

    def watch(frame: FrameType, event: str, called: Any) -> None:
        if event != "c_call" or called.__qualname__ not in _CLOCKS:
            return
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARIES):
            where = f"A workflow calls {called.__qualname__}() at {file}:{frame.f_lineno}"
            found[f"{where}, which gives another time when it is run again after a restart. Use flow.now()."] = None

    def run_watched(loop: WorkflowLoop) -> None:
        profiler = sys.getprofile()
        sys.setprofile(watch)
        try:
            run_until_idle(loop)
        finally:
            sys.setprofile(profiler)

    run_until_idle = WorkflowLoop.run_until_idle
    with patch.object(WorkflowLoop, "run_until_idle", run_watched):
        yield found
