"""Run one workload on Onceward and on its peers, in turns, and print medians and ratios to the best peer."""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import psycopg

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

from tests.support.postgres import Postgres  # noqa: E402

OURS = "onceward"
PEERS = {"sqlite": ("dbos", "dbos wal", "langgraph"), "postgres": ("dbos", "langgraph")}
COLUMNS = ("ms/hop", "CPU ms/hop", "MB stored", "resume s", "50 runs, hops/s")
TARGETS = {
    "sqlite": ("at most 0.7", "at most 1.5", "at most 1", "at least 1.5", "", "at most 12"),
    "postgres": ("at most 0.9", "at most 1.5", "at most 1", "at least 1.1", "", "at most 12"),
}
_QUIET = {"LANGSMITH_TRACING": "false", "DO_NOT_TRACK": "1", "PYTHONPATH": str(ROOT)}


class Contender:
    def __init__(self, who: str, python: str, postgres: Postgres | None) -> None:
        self.who, self.python, self.postgres = who, python, postgres

    def alone(self, turns: int) -> dict[str, float]:
        with self._store() as store, self._process(store, turns=turns, runs=1) as process:
            _hear(process)
            empty = _size(store)
            done = _ask(process)
            hops = done["hops"] / 1000
            return {
                "ms/hop": done["seconds"] / hops,
                "CPU ms/hop": done["cpu"] / hops,
                "MB stored": _size(store) - empty,
            }

    def writing(self, turns: int, read_hop: float) -> dict[str, float]:
        """The same run with a keyed write for its tool. Its model hops are counted at `read_hop` ms and taken off."""
        with self._store() as store, self._process(store, turns=turns, runs=1, tool="write") as process:
            _hear(process)
            return {"ms/write hop": (1000 * _ask(process)["seconds"] - (turns + 1) * read_hop) / turns}

    def queued(self, runs: int) -> dict[str, float]:
        """The CPU for so many runs of one slow read, started together, and for a tenth as many."""
        cpu = {}
        for name, count in (("CPU s, many", runs), ("CPU s, few", runs // 10)):
            with self._store() as store, self._process(store, turns=1, runs=count, tool="slow read") as process:
                _hear(process)
                cpu[name] = _ask(process)["cpu"]
        return cpu

    def resumed(self, turns: int) -> dict[str, float]:
        """Killed in its last model hop. The time runs from the next process's imports to that hop."""
        with self._store() as store:
            with self._process(store, turns=turns, runs=1, die_at=turns) as process:
                _hear(process)
                _ask(process)
            with self._process(store, turns=turns, runs=1, die_at=turns, resumes=True) as process:
                return {"resume s": _hear(process)["since_import"]}

    def crowded(self, turns: int) -> dict[str, float]:
        with self._store() as store, self._process(store, turns=turns, runs=50) as process:
            _hear(process)
            done = _ask(process)
            return {"50 runs, hops/s": done["hops"] / done["seconds"]}

    def payments(self) -> int:
        """Count the payments of one invoice, when the process is killed just after paying and the run is resumed."""
        with self._store() as store:
            bank = Path(store["file"]).with_name("bank")
            with self._process(store, turns=1, runs=1, bank=str(bank)) as process:
                _hear(process)
                process.communicate("\n")
            with self._process(store, turns=1, runs=1, bank=str(bank), resumes=True) as process:
                _hear(process)
            return bank.stat().st_size

    @contextmanager
    def _store(self) -> Iterator[dict[str, str]]:
        with tempfile.TemporaryDirectory() as folder:
            file = f"{folder}/bench.db"
            yield {"file": file, "url": self.postgres.new_database() if self.postgres else f"sqlite:///{file}"}

    @contextmanager
    def _process(self, store: dict[str, str], **job: Any) -> Iterator[subprocess.Popen[str]]:
        command = [self.python, Path(__file__).with_name("contenders.py"), json.dumps({"who": self.who} | store | job)]
        clean = {name: value for name, value in os.environ.items() if not name.startswith(("ONCEWARD_", "INNGEST_"))}
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=Path(store["file"]).parent, env=clean | _QUIET, text=True, **pipes) as child:
            try:
                yield child
            finally:
                child.kill()


def _hear(process: subprocess.Popen[str]) -> dict[str, Any]:
    return next(json.loads(line) for line in process.stdout or () if line.startswith("{"))


def _ask(process: subprocess.Popen[str]) -> dict[str, Any]:
    print(file=process.stdin, flush=True)
    return _hear(process)


def _size(store: dict[str, str]) -> float:
    blobs = sum(each.stat().st_size for each in Path(store["file"]).parent.glob("blobs/*/*/*"))
    if store["url"].startswith("postgres"):
        with psycopg.connect(store["url"]) as server:
            return (blobs + next(server.execute("SELECT pg_database_size(current_database())"))[0]) / 1e6
    with closing(sqlite3.connect(store["file"], timeout=30)) as file:
        pages, free, size = (
            next(file.execute(f"PRAGMA {x}"))[0] for x in ("page_count", "freelist_count", "page_size")
        )
    return (blobs + (pages - free) * size) / 1e6


def report(store: str, figures: dict[str, dict[str, float]], turns: int, queue: int) -> None:
    print(f"\n| {store} | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    for who, row in figures.items():
        print(f"| {who} | {' | '.join(f'{row[name]:.{3 + (row[name] >= 999)}g}' for name in COLUMNS)} |")
    ours, peers = figures[OURS], {who: row for who, row in figures.items() if who != OURS}

    def best(name: str, choose: Callable[..., Any] = min) -> tuple[float, str] | None:
        return choose(((row[name], who) for who, row in peers.items()), default=None)

    rows = [
        ("Time for a model or read hop, ms", "ms/hop", best("ms/hop")),
        ("Time for a write hop, over the peer's step, ms", "ms/write hop", best("ms/hop")),
        (f"Time to resume at turn {turns}, s", "resume s", best("resume s")),
        ("Hops a second, 50 runs", COLUMNS[-1], best(COLUMNS[-1], max)),
        ("Stored, MB", "MB stored", best("MB stored")),
        (f"CPU for {queue:,} runs started together, s", "CPU s, many", (ours["CPU s, few"], f"{queue // 10} runs")),
    ]
    print(f"\n| {store} | Onceward | Against | Ratio | Target |\n|---|--:|---|--:|---|")
    for (what, name, other), target in zip(rows, TARGETS[store], strict=True):
        against = f"{other[0]:.4g} ({other[1]}) | {ours[name] / other[0]:.2f}" if other and other[0] else " | "
        print(f"| {what} | {ours[name]:.4g} | {against} | {target} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has peers.txt installed")
    parser.add_argument("--stores", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--turns", type=int, default=500)
    parser.add_argument("--crowd-turns", type=int, default=20, help="the turns of each of the 50 concurrent runs")
    parser.add_argument("--queue", type=int, default=1000, help="runs started together, against a tenth as many")
    parser.add_argument("--crashes", type=int, metavar="N", help="instead, kill each N times just after it has paid")
    options = parser.parse_args()
    if min(options.rounds, options.turns, options.crowd_turns, options.queue // 10) < 1:
        parser.error("Give at least one round and one turn, and a queue of at least 10.")
    for store in options.stores:
        with ExitStack() as stack:
            postgres = Postgres(durable=True).start() if store == "postgres" else None
            if postgres:
                stack.callback(postgres.stop)
            field = [Contender(OURS, sys.executable, postgres)]
            field += [Contender(who, options.peers, postgres) for who in PEERS[store] if options.peers]
            if options.crashes:
                for each in field:
                    counts = Counter(each.payments() for _ in range(options.crashes))
                    print(f"{store}, {each.who}: paid once {counts[1]} times, and twice {counts[2]} times", flush=True)
                continue
            samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
            for each in field * options.rounds:
                found = each.alone(options.turns) | each.resumed(options.turns) | each.crowded(options.crowd_turns)
                if each.who == OURS:
                    found |= each.writing(options.turns, found["ms/hop"]) | each.queued(options.queue)
                for name, value in found.items():
                    samples[each.who][name].append(value)
        figures = {who: {name: median(row[name]) for name in row} for who, row in samples.items()}
        report(store, figures, options.turns, options.queue)


if __name__ == "__main__":
    main()
