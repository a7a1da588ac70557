"""Runs a program from a list of arguments. No shell is involved."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onceward import ToolError, redact

MAX_OUTPUT_BYTES = 8 * 2**20

_WITHHELD = ("ONCEWARD_", "INNGEST_", "SLACK_", "ANTHROPIC_", "OPENAI_", "MODAL_", "SENTRY_")


@dataclass(frozen=True)
class CommandResult:
    code: int
    output: str
    """The end of standard output."""
    errors: str

    @property
    def said(self) -> str:
        return redact(f"{self.output[-20_000:]}\n{self.errors[-20_000:]}".strip(), 1500)


def execute(command: Sequence[str], timeout: float, folder: Path | None = None) -> CommandResult:
    """Run a command. A ToolError means that it never started; after a TimeoutError it may have done anything."""
    program = sys.executable if command[0] == "python" else command[0]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
    environment["ONCEWARD_HOME"] = str(Path(os.environ.get("ONCEWARD_HOME") or ".onceward").expanduser().absolute())
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                [program, *command[1:]],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise ToolError(f"{command[0]} could not be started: {getattr(error, 'strerror', error)}.") from None
        try:
            code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise TimeoutError(f"{command[0]} did not finish within {timeout:g} seconds.") from None
        for stream in (output, errors):
            stream.seek(max(stream.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES, 0))
        return CommandResult(code, output.read().decode(errors="replace"), errors.read().decode(errors="replace"))


def output_of(command: Sequence[str], timeout: float, folder: Path | None = None) -> str:
    """Return the output of a read-only command. Any failure is a ToolError."""
    try:
        outcome = execute(command, timeout, folder)
    except TimeoutError as error:
        raise ToolError(str(error)) from None
    if outcome.code:
        raise ToolError(f"It exited with {outcome.code}: {outcome.said}")
    return outcome.output
