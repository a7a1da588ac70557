"""The `onceward` command."""

import gc
import signal
import sys

from onceward.cli.output import reserve_stdout
from onceward.cli.program import execute

__all__ = ["main"]


def main() -> None:
    # Treat SIGTERM like Ctrl-C, which lets running steps finish: an interrupted write has an unknown outcome.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # At the default of 700, the collector takes a tenth of a command's time, most of it on what the imports made.
    gc.set_threshold(50_000)
    sys.exit(execute(sys.argv[1:], reserve_stdout()))
