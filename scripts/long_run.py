"""Measure one long run: time for a hop, bytes stored and peak memory, at intervals.

    .venv/bin/python scripts/long_run.py --turns 5000
    .venv/bin/python scripts/long_run.py --turns 1500 --inngest    # needs the Inngest CLI

A turn is a 200-byte reply and a distinct 2 kB result. One message is sent on the way: on Inngest just as one
segment hands over to the next, and on the local engine, which needs only one segment, during the middle turn.
"""

import argparse
import base64
import random
import resource
import sqlite3
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from onceward import Agent, Read, tool
from onceward.engines.events import Event, Events
from onceward.engines.segments import Segment
from onceward.models import FunctionModel, Reply, Turn, call, reply
from tests.support.inngest_server import InngestServer
from tests.support.site import Site

STEER = "Sent on the way"


def noise(seed: int, size: int) -> str:
    return base64.b64encode(random.Random(seed).randbytes(size * 3 // 4)).decode()


@tool(effect=Read())
def fetch(page: int) -> str:
    return noise(page, 2048)


def stored_bytes(home: Path) -> int:
    with closing(sqlite3.connect(home / "ledger.db")) as database:
        pages, size = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "page_size"))
    return int(pages * size) + sum(each.stat().st_size for each in (home / "blobs").rglob("*") if each.is_file())


def measure(site: Site, turns: int) -> None:
    interval, began, steered = max(turns // 5, 1), time.monotonic(), False

    def plan(turn: Turn) -> Reply:
        nonlocal began
        if turn.number and turn.number % interval == 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
            hop = (time.monotonic() - began) / interval * 500
            print(f"{turn.number:>7} {hop:>8.1f} {stored_bytes(site.home) / 1e6:>10.1f} {peak:>8.0f}", flush=True)
            began = time.monotonic()
        if turn.number == turns // 2 and not site.server:
            site.app.runs()[0].steer(STEER)
        if turn.number < turns:
            return reply(noise(-turn.number, 200), call(fetch, page=turn.number))
        return reply(output=sum(each.text.count(STEER) for each in turn.messages))

    def steer_first(events: Events, segment: Segment) -> Event:
        nonlocal steered
        if segment.number == 3 and not steered:
            steered = True
            site.app.run(segment.run).steer(STEER)
        return successor(events, segment)

    successor, Events.segment = Events.segment, steer_first
    print("  turns   ms/hop  MB stored  peak MB")
    run = site.start(Agent("long", model=FunctionModel(plan), tools=[fetch], max_turns=None)).wait()
    segments = site.app._ledger.row(run.id).segment
    print(f"{run.status} in {segments} segments; the last turn saw the message {run.output} time(s)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=5000)
    parser.add_argument("--inngest", action="store_true", help="on a private Inngest dev server")
    options = parser.parse_args()
    with ExitStack() as stack:
        server = InngestServer().start() if options.inngest else None
        if server:
            stack.callback(server.stop)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        measure(stack.enter_context(Site(folder, server=server)), options.turns)
