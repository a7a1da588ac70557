"""How long the console's lists take with 100,000 runs. It exits with 1 if one takes 200 ms or more.

    python scripts/bench/finding.py [--runs N] [--cpu] [sqlite] [postgres]

A few runs are made for real and indexed, and their rows are then copied by SQL, each copy with its own id, time,
invoice number and person. Each figure is the median of five requests for a whole page, by a signed-in person.
On a busy Linux machine, --cpu counts the CPU time of this process and of the database in place of the time that passes.
"""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from sqlalchemy import Column, Double, MetaData, String, Table, func, insert, literal, null, select, text, update

sys.path.insert(0, str(Path(__file__).parents[2]))

from onceward import Onceward
from onceward.ledger import schema
from onceward.ledger.rows import new_run_id
from tests.console.person import PREFIX, Person
from tests.finding.office import agents, bill, child, run
from tests.support.postgres import Postgres
from tests.support.site import Site

TARGET = 200
DAYS = 29
NUMBER, PERSON = "inv-000000", "person-00"
INDEXED_ANEW = 2000

_copies = Table(
    "copies",
    MetaData(),
    *(Column(name, String) for name in ("original", "id", "root", "number", "person")),
    Column("age", Double),
)


@contextmanager
def _site(store: str) -> Iterator[Site]:
    with ExitStack() as stack:
        url = None
        if store == "postgres":
            stack.callback((postgres := Postgres().start()).stop)
            url = postgres.new_database()
        yield stack.enter_context(Site(Path(stack.enter_context(tempfile.TemporaryDirectory())), url))


def _originals(app: Onceward) -> dict[str, int]:
    """Each kind of run, with its weight."""

    def start(*steps: Any) -> Any:
        return run(app, *steps, title=f"Invoice {NUMBER} from Nordwind Handel GmbH", actor=PERSON)

    small, large = bill(NUMBER, 120, "Nordwind Handel GmbH"), bill(NUMBER, 1200, "Nordwind Handel GmbH")
    approved = start(large)
    approved.approvals()[0].approve(actor="ana")
    kinds = {
        start(small): 50,
        approved.wait(30): 25,
        start(large): 10,
        start(child(small, title=f"Post {NUMBER}")): 10,
        start(bill(NUMBER, -1)): 3,
        start("crash"): 2,
    }
    app._services.indexer.catch_up()
    return {each.id: weight for each, weight in kinds.items()}


def _fill(app: Onceward, runs: int) -> dict[str, Any]:
    """One in twenty is private to its person. Returns a copy from the middle of the list."""
    weights, chance, copies, private = _originals(app), random.Random(0), list[dict[str, Any]](), []
    trees = {root: [root, *(each.id for each in app.run(root).children())] for root in weights}
    while len(copies) < runs:
        (kind,), root = chance.choices(list(weights), list(weights.values())), new_run_id()
        own = {"root": root, "number": f"inv-{len(copies) + 1:06}", "person": f"person-{chance.randrange(1, 50):02}"}
        own_age = DAYS * 86400 * (1 - len(copies) / runs)
        copies += [
            own | {"original": x, "id": root if x == kind else new_run_id(), "age": own_age} for x in trees[kind]
        ]
        if chance.random() < 0.05:
            private.append({"root_id": root, "tenant": "default", "owner": own["person"]})
    with app._ledger.database.write() as connection:
        _copies.create(connection)
        connection.execute(insert(_copies), copies)
        connection.execute(insert(schema.private_runs), private)
        for table in (schema.runs, schema.facts, schema.approvals, schema.run_index, schema.effects, schema.usage):
            original = table.c.id if table is schema.runs else table.c.run_id
            rows = select(*(_copied(each, original) for each in table.c)).where(original == _copies.c.original)
            connection.execute(insert(table).from_select(table.c.keys(), rows.order_by(_copies.c.age.desc())))
    if not app._ledger.database.sqlite:  # As autovacuum would have. Nothing analyzes a SQLite ledger.
        with app._ledger.database.read() as connection:
            connection.execute(text("VACUUM ANALYZE"))
    hidden = {each["root_id"] for each in private}
    return next(x for x in copies[runs // 2 :] if x["id"] != x["root"] and x["root"] not in hidden)


def _copied(column: Column[Any], original: Column[str]) -> Any:
    copy = _copies.c
    if column is original:
        return copy.id
    match column.name:
        case "root_id" | "family":
            return copy.root
        case "parent_id":
            return func.nullif(copy.root, copy.id)
        case "path":
            return func.replace(func.replace(column, original, copy.id), schema.runs.c.root_id, copy.root)
        case "key_digest" | "due_at":
            return null()
        case "created_at" | "updated_at" | "ended_at" | "at":
            return column - copy.age
        case "day":
            return column - func.round(copy.age / 86400 - 0.5).cast(column.type)
        case "actor" | "asked_by":
            return copy.person
        case "words" | "run_words":
            named = func.replace(column, func.substr(original, 5), func.substr(copy.id, 5))
            return func.replace(func.replace(named, literal(NUMBER), copy.number), literal(PERSON), copy.person)
    return column


def _addresses(one: dict[str, Any], day: str) -> dict[str, str]:
    return {
        "Runs": "/runs",
        "Runs, a page in the middle": f"/runs?cursor={one['root']}",
        "Runs, the page before it": f"/runs?cursor=-{one['root']}",
        "Runs that are stuck": "/runs?status=stuck",
        "Runs that need a look": "/runs?trouble=true",
        "Runs of one parent": f"/runs?parent={one['root']}",
        "Runs by cost": "/runs?sort=cost",
        "Runs by last activity": "/runs?sort=updated",
        "Search runs: one invoice, by cost": f"/runs?search={one['number']}&sort=cost",
        "Search runs: one invoice": f"/runs?search={one['number']}",
        "Search runs: an id": f"/runs?search={one['id']}",
        "Search runs: a person and a date": f"/runs?search=person-07+{day}",
        "Search runs: a word that nearly all have": "/runs?search=nordwind",
        "Inbox": "/",
        "Search the inbox": "/?search=inv-0001",
        "Effects": "/effects",
        "Effects that one person approved": "/effects?approved_by=ana",
        "Search effects: one invoice": f"/effects?search={one['number']}",
        "Usage, 30 days": "/usage",
    }


def _cpu_clock(app: Onceward) -> Callable[[], float]:
    database, backends = app._ledger.database, list[int]()
    if not database.sqlite:
        with database.read() as connection:  # A parallel worker would be gone before its time was read.
            connection.execute(text("ALTER SYSTEM SET max_parallel_workers_per_gather = 0"))
            connection.execute(text("SELECT pg_reload_conf()"))

    def read() -> float:
        if not database.sqlite:
            with database.read() as connection:
                backends[:] = connection.scalars(text("SELECT pid FROM pg_stat_activity WHERE client_port IS NOT NULL"))
        spent.update({pid: int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9 for pid in backends})
        return time.process_time() + sum(spent.values())

    spent: dict[int, float] = {}
    return read


def measure(store: str, runs: int, cpu: bool) -> dict[str, float]:
    with _site(store) as site:
        site.verifies = False  # A copy keeps the original's hashes.
        app = site.deploy(*agents())
        app._services.indexer._next_tick = float("inf")
        one, ana, figures = _fill(app, runs), Person.signed_in(app), {}
        clock = _cpu_clock(app) if cpu else time.perf_counter
        for name, address in _addresses(one, time.strftime("%Y-%m-%d", time.gmtime(time.time() - 86400))).items():
            times = []
            for _ in range(5):
                began = clock()
                answer = ana.client.get(PREFIX + address)
                times.append((clock() - began) * 1000)
                assert (answer.status_code, "card empty" in answer.text) == (200, False), address
            figures[name] = median(times)
            print(f"{store}: {name}: {figures[name]:.0f} ms", file=sys.stderr)
        with app._ledger.database.write() as connection:
            some = select(schema.runs.c.id).order_by(schema.runs.c.id).limit(INDEXED_ANEW)
            marked = connection.execute(
                update(schema.runs).where(schema.runs.c.id.in_(some)).values(needs_indexing=True)
            )
        began = clock()
        app._services.indexer.catch_up()
        each = (clock() - began) * 1000 / marked.rowcount
        print(f"On {store}, indexing a run from its facts takes {each:.1f} ms.", flush=True)
        return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stores", nargs="*", default=["sqlite", "postgres"], metavar="STORE")
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()
    if not set(options.stores) <= {"sqlite", "postgres"} or options.runs < 5000:
        parser.error("The stores are sqlite and postgres, and every list needs at least 5,000 runs to have a row.")
    columns = [measure(store, options.runs, options.cpu) for store in options.stores]
    print(f"\n| Page, ms | {' | '.join(options.stores)} |\n|---|{'--:|' * len(columns)}")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(f'{each[name]:.0f}' for each in columns)} |")
    return int(any(figure >= TARGET for each in columns for figure in each.values()))


if __name__ == "__main__":
    sys.exit(main())
