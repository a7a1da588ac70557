"""What the peers' workload leaves out: a very long run, very many parked runs, and the cost of a real engine."""

import argparse
import os
import queue
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from sqlalchemy import insert, select, text

sys.path.insert(0, str(Path(__file__).parents[2]))

from contenders import noise

from onceward import Agent, Approval, Flow, Keyed, Onceward, Read, tool, workflow
from onceward.ledger import schema
from onceward.ledger.rows import new_run_id
from onceward.models import FunctionModel, Reply, Turn, call, reply
from tests.support.inngest_server import InngestServer, find_binary
from tests.support.postgres import Postgres
from tests.support.site import Site

STORES = ("sqlite", "postgres")
_paid_at: queue.SimpleQueue[float] = queue.SimpleQueue()


@tool(effect=Read())
def fetch(page: int) -> str:
    return noise(page, 2048)


@tool(effect=Keyed(), approval=Approval("finance"))
def pay() -> None:
    _paid_at.put(time.monotonic())


payer = Agent("payer", model=FunctionModel(lambda turn: reply() if turn.number else reply(call(pay))), tools=[pay])


@contextmanager
def _site(store: str = "sqlite", *, inngest: bool = False) -> Iterator[Site]:
    with ExitStack() as stack:
        url = server = None
        if store == "postgres":
            stack.callback((postgres := Postgres(durable=True).start()).stop)
            url = postgres.new_database()
        if inngest:
            stack.callback((server := InngestServer().start()).stop)
            stack.callback(os.environ.pop, "INNGEST_DEV", None)
        yield stack.enter_context(Site(Path(stack.enter_context(tempfile.TemporaryDirectory())), url, server))


def _turn_times(site: Site, turns: int, **options: Any) -> list[float]:
    """When each turn of one run began. Compaction keeps a context of 32,000 tokens at most."""
    times: list[float] = []

    def plan(turn: Turn) -> Reply:
        times.append(time.monotonic())
        return reply(noise(-turn.number, 200), call(fetch, page=turn.number)) if turn.number < turns else reply()

    agent = Agent("long", model=FunctionModel(plan, context_window=32_000), tools=[fetch], max_turns=None, **options)
    if (run := site.start(agent).wait()).status != "completed" or len(times) != turns + 1:
        raise SystemExit(f"The run is {run.status} after {len(times)} turns. {run.reason}")
    return times


def _hop(times: list[float], first: int, turns: int) -> float:
    return (times[first + turns] - times[first]) / turns * 500


def length() -> None:
    """A hop over the 500 turns from turn 100, and from turn 10,000."""
    print("| Store | ms at turn 100 | ms at turn 10,000 | Ratio |\n|---|--:|--:|--:|")
    for store in STORES:
        with _site(store) as site:
            times = _turn_times(site, 10_500)
        early, late = _hop(times, 100, 500), _hop(times, 10_000, 500)
        print(f"| {store} | {early:.2f} | {late:.2f} | {late / early:.2f} |", flush=True)


def _copy_run(app: Onceward, copies: int) -> None:
    """Copy the one run's rows, since starting so many would take an hour. Each copy is a millisecond older."""
    with app._ledger.database.write() as connection:
        originals = {
            table: connection.execute(select(table)).mappings().all()
            for table in (schema.runs, schema.facts, schema.approvals)
        }
        for first in range(0, copies, 5000):
            ids = {number: new_run_id() for number in range(first, min(first + 5000, copies))}
            for table, rows in originals.items():
                connection.execute(insert(table), [_copied(row, *each) for each in ids.items() for row in rows])
        connection.execute(text("ANALYZE"))


def _copied(row: Any, number: int, run_id: str) -> dict[str, Any]:
    own = {name: run_id for name in ("id", "run_id", "root_id", "family") if name in row}
    return dict(row) | own | ({"created_at": row["created_at"] - (number + 1) / 1000} if "created_at" in row else {})


def _ms(work: Callable[[], Any]) -> float:
    def once() -> float:
        began = time.monotonic()
        work()
        return (time.monotonic() - began) * 1000

    return median(once() for _ in range(9))


def _parked(store: str) -> list[float]:
    with _site(store) as site:
        site.verifies = False  # A copy keeps the original's hashes.
        site.start(payer).wait()
        _copy_run(site.app, 99_999)
        app = site.deploy(payer)
        time.sleep(5)
        began = time.process_time()
        time.sleep(60)
        idle = (time.process_time() - began) / 60 * 100
        runs = _ms(lambda: [run.describe() for run in app.runs(status="waiting", limit=50)])
        return [idle, runs, _ms(lambda: [request.describe() for request in app.approvals(limit=50)])]


def parked() -> None:
    """100,000 runs that wait for approval: the worker's CPU over an idle minute, and pages of 50, each described."""
    print("| Store | Idle, % of a core | ms for a page of runs | ms for a page of approvals |\n|---|--:|--:|--:|")
    for store in STORES:
        print("| {} | {:.2f} | {:.0f} | {:.0f} |".format(store, *_parked(store)), flush=True)


def _approval_to_effect(app: Onceward) -> float:
    (request,) = app.start(payer, "Pay").wait().approvals()
    time.sleep(1)  # A person is slower than the engine, which has by now set up its wait.
    began = time.monotonic()
    request.approve(actor="ana")
    return (_paid_at.get(timeout=120) - began) * 1000


def engines() -> None:
    """A hop over 500 turns, and the time from `approve` to the tool's first line, 20 times. All on SQLite."""
    print("| Engine | ms for a hop | With burst | ms from approval to effect | Slowest |\n|---|--:|--:|--:|--:|")
    for engine in ("local", "inngest") if find_binary() else ("local",):
        hops = []
        for burst in (0, 30):
            with _site(inngest=engine == "inngest") as site:
                hops.append(_hop(_turn_times(site, 500, burst=burst), 0, 500))
        with _site(inngest=engine == "inngest") as site:
            app = site.deploy(payer)
            delays = [_approval_to_effect(app) for _ in range(20)]
        print(f"| {engine} | {hops[0]:.1f} | {hops[1]:.1f} | {median(delays):.0f} | {max(delays):.0f} |", flush=True)


def workflows() -> None:
    """CPU for a workflow of 10,000 reads: a call early and late, and a resume in a new app. Then 500 of `app.call`."""
    print("| | ms for call 100 | For call 10,000 | Seconds to resume | ms for `app.call` |\n|---|--:|--:|--:|--:|")
    times: list[float] = []

    @workflow(tools=[fetch])
    async def long(flow: Flow) -> None:
        for page in range(10_000):
            times.append(time.process_time())
            await flow.call(fetch, page)
        await flow.receive("end")

    for store in STORES:
        times.clear()
        with _site(store) as site:
            run = site.start(long).wait()
            early, late = ((times[at + 200] - times[at]) * 5 for at in (50, 9_750))
            app = site.deploy(long, tools=[tool(lambda: None, name="write", effect=Keyed())])
            began = time.process_time()
            (run := app.run(run.id)).send("end")
            assert run.wait().status == "completed"
            resumed = time.process_time()
            assert all(app.call("write", key=str(number)).status == "done" for number in range(500))
            call = (time.process_time() - resumed) * 2
        print(f"| {store} | {early:.1f} | {late:.1f} | {resumed - began:.1f} | {call:.1f} |", flush=True)


def main() -> None:
    known = {each.__name__: each for each in (length, parked, engines, workflows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=known)
    only = parser.parse_args().only
    for name in [each for each in os.environ if each.startswith(("ONCEWARD_", "INNGEST_")) and each != "INNGEST_BIN"]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as empty:
        os.chdir(empty)  # Away from any .env.
        for measure in [known[only]] if only else known.values():
            print(f"\n{measure.__doc__}\n")
            measure()


if __name__ == "__main__":
    main()
