"""One trial: faults until there have been enough, calm until every run has ended, and the audit."""

import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from random import Random
from threading import Event

from scripts.chaos.agents import TOOLS
from scripts.chaos.audit import Audit, sent_twice
from scripts.chaos.faults import Faults
from scripts.chaos.fleet import Fleet
from scripts.chaos.people import People

_CALM = 120
_LONGEST_LULL = 1


def run_trial(folder, *, engine, seed, faults, effects, minutes, without, until_repeated):
    began = time.monotonic()
    with ExitStack() as stack:
        fleet = Fleet(stack, folder, engine, without, Random(f"{seed} balancer"))
        dealer, people = Faults(fleet, Random(f"{seed} faults")), People(fleet, Random(f"{seed} people"))
        over, repeated = Event(), []

        def attend():
            while not over.wait(0.4):
                people.work()

        def tick():
            if attending.done():
                attending.result()
            dealer.collect()
            fleet.tend()
            time.sleep(0.05)

        def enough():
            return (
                dealer.struck.total() >= faults
                and len(fleet.bank.bookings) >= effects
                and len(+dealer.struck) == len(dealer.kinds)
            )

        with ThreadPoolExecutor() as pool:
            attending = pool.submit(attend)
            try:
                dealt, dealt_at, told_at = 0, began, began
                while not enough() and (now := time.monotonic()) < began + 60 * minutes:
                    # Paced by the work done, so that a slow machine meets the same faults for each effect.
                    if len(fleet.bank.bookings) * faults >= dealt * effects or now > dealt_at + _LONGEST_LULL:
                        dealer.deal()
                        dealt, dealt_at = dealt + 1, time.monotonic()
                    if now > told_at + 30:
                        told_at = now
                        print(f"{dealer.struck.total()} faults, {len(fleet.bank.bookings)} effects", file=sys.stderr)
                    tick()
                    if until_repeated and (repeated := sent_twice(fleet)):
                        break
                people.starting = False
                fleet.traps.clear()
                give_up_at = time.monotonic() + (0 if repeated else _CALM)
                while (people.are_waiting or fleet.is_shaken()) and time.monotonic() < give_up_at:
                    tick()
            finally:
                over.set()
        found = {"repeated": list(map(str, repeated))} if repeated else Audit(fleet, people).found
        if any(found.values()):
            _keep_histories(folder, people)
        return {
            "engine": engine,
            "seed": seed,
            "without": without,
            "reached its size": enough(),
            "seconds": round(time.monotonic() - began),
            "runs": Counter(f"{_kind(job)} {job.run.status}" for job in people.jobs.values()),
            "outside calls": Counter(
                f"{key.partition('-')[0]} {told[-1].result.status}" for key, told in people.callers.told.items() if told
            ),
            "effects": Counter(TOOLS[booking.tool] for booking in fleet.bank.bookings),
            "of them undos": Counter(TOOLS[each.tool] for each in fleet.bank.bookings if each.cents < 0),
            "faults": {name: dealer.struck[name] for name in dealer.kinds},
            "people": people.chores + Counter(answers=sum(map(len, people.answers.values()))),
            "violations": found,
        }


def _kind(job):
    return "workflows" if job.is_workflow else "agents"


def _keep_histories(folder, people):
    calls = {each.result.run for told in people.callers.told.values() for each in told}
    for run in (*calls, *(job.run for job in people.jobs.values())):
        lines = (f"{fact.at.timestamp()} {fact.seq} {fact.kind} {fact.data}\n" for fact in run.facts())
        (folder / f"{run.id}.facts").write_text("".join(lines))
