"""What both agents' scoring shares: which cases are run, their limits, and what is kept of them."""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from onceward import ConflictError, Run

T = TypeVar("T")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--skip", type=int, default=0, help="leave out this many of the agent's first cases")
    parser.add_argument("--limit", type=int, help="run only this many cases")
    parser.add_argument("--turns", type=int, default=30, help="a case that needs more model turns is wrong")
    parser.add_argument("--minutes", type=float, default=20, help="a case that takes longer is wrong")
    parser.add_argument("--keep", type=Path, help="a folder for the ledger, and for a transcript of each case")


def chosen(cases: list[T], arguments: argparse.Namespace) -> list[T]:
    return cases[arguments.skip :][: arguments.limit]


@contextmanager
def home(keep: Path | None, prefix: str) -> Iterator[Path]:
    """Works in a folder away from `.env`, and from the ledger, engine and data that the settings may name."""
    for name in [each for each in os.environ if each.startswith((prefix, "INNGEST_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as temporary:
        folder = (keep or Path(temporary)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        os.environ.update(
            ONCEWARD_HOME=str(folder), ONCEWARD_DATABASE_URL="", ONCEWARD_BLOBS="", ONCEWARD_PRODUCTION=""
        )
        with chdir(folder):
            yield folder


def stop(run: Run) -> None:
    with suppress(ConflictError):  # It has failed or timed out.
        run.cancel()


def write_transcript(name: str, *runs: Run) -> None:
    """A line for each fact, in the working folder, which is `home`."""
    lines = []
    for run in runs:
        lines.append(f"# {run.agent} {run.id}")
        lines += [f"{x.at:%X} {x.kind} {json.dumps(x.data, ensure_ascii=False)}" for x in run.facts()]
    Path(f"{name}.txt").write_text("\n".join(lines), encoding="utf-8")
