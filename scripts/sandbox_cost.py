"""Measure a call to the local sandbox: its overhead, and what one change in a large workspace stores and costs.

    .venv/bin/python scripts/sandbox_cost.py

Calls go through a real run on SQLite and the local engine. A call's time runs from the model's reply to its next
turn, so it includes the ledger. The overhead is that, less the time of the same Python started directly.
Exits 1 if a figure misses its target.
"""

import argparse
import ctypes
import itertools
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from onceward import Agent, Onceward
from onceward.models import FunctionModel, Reply, Turn, call, reply
from onceward.sandbox import Bubblewrap, Sandbox

MB = 10**6
OVERHEAD_MS, MEMORY_MB = 300, 150
SET_CHILD_SUBREAPER = 36


def timed_calls(home: Path, codes: list[str], files: dict[str, Path]) -> tuple[list[float], list[list[int]]]:
    """For each call, its seconds and the sizes of the blobs that it added."""
    starts, ends, stores = [], [], []

    def plan(turn: Turn) -> Reply:
        ends.append(time.perf_counter())
        assert all(each.value["exit_code"] == 0 for each in turn.results), turn.results
        stores.append({each: each.stat().st_size for each in (home / "blobs").rglob("*") if each.is_file()})
        starts.append(time.perf_counter())
        return reply("", call("run_python", code=codes[turn.number])) if turn.number < len(codes) else reply("Done")

    agent = Agent("measured", model=FunctionModel(plan), tools=Sandbox(Bubblewrap()).tools, max_turns=None)
    with Onceward([agent], home=home, database_url=f"sqlite:///{home}/ledger.db", blobs=str(home / "blobs")) as app:
        run = app.start(agent, "Go", files=files).wait()
        assert run.status == "completed", run.describe()
    added = [sorted(new[each] for each in new.keys() - old.keys()) for old, new in itertools.pairwise(stores)]
    return [end - start for start, end in zip(starts, ends[1:], strict=False)], added


def direct(code: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    return time.perf_counter() - began


def cpu_seconds() -> float:
    """The CPU time of this process and its descendants. It adopts a sandbox's first process, which is orphaned."""
    ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return sum(os.times()[:4])


def overhead(folder: Path, calls: int) -> bool:
    codes = [f"print({number})" for number in range(calls)]
    timed_calls(folder / "warm", codes[:1], {})
    began = cpu_seconds()
    bare = statistics.median(map(direct, codes))
    between = cpu_seconds()
    times = [(each - bare) * 1000 for each in timed_calls(folder / "small", codes, {})[0]]
    cpu = ((cpu_seconds() - between) - (between - began)) / calls * 1000
    median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    print(f"Overhead of {calls} calls: median {median:.0f} ms, 95th percentile {slow:.0f} ms, CPU {cpu:.0f} ms")
    return median < OVERHEAD_MS


def one_change(folder: Path, count: int) -> bool:
    """A workspace of 200 MB in `count` files, of which one is changed without changing its size."""
    noise, source = random.Random(count), folder / f"source-{count}"
    source.mkdir()
    for number in range(count):
        with (source / str(number)).open("wb") as file:
            for _ in range(200 // count):
                file.write(noise.randbytes(MB))
    files = {each.name: each for each in source.iterdir()}
    (seconds,), (added,) = timed_calls(folder / f"large-{count}", ["open('0', 'r+b').write(b'changed')"], files)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / MB
    print(
        f"200 MB in {count} file(s), one changed: {seconds:.1f} s, new blobs {added} bytes, worker's peak {peak:.0f} MB"
    )
    # The smaller blob is the manifest.
    return len(added) == 2 and added[1] == 200 // count * MB and peak < MEMORY_MB


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=40)
    calls = parser.parse_args().calls
    with tempfile.TemporaryDirectory() as name:
        met = [overhead(Path(name), calls), one_change(Path(name), 200), one_change(Path(name), 1)]
    sys.exit(not all(met))
