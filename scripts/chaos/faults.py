"""Deals faults from a shuffled deck, and counts those that struck."""

from collections import Counter, deque

from scripts.chaos.agents import SETTLE
from scripts.chaos.fleet import LEASE, journal

DECK = {
    "SIGKILL": 5,
    "SIGKILL before a send": 4,
    "SIGKILL after a send": 4,
    "SIGKILL after an undo": 2,
    "SIGSTOP": 3,
    "SIGSTOP before the intent": 2,
    "SIGSTOP before a send": 3,
    "Postgres killed": 1,
    "engine wiped": 1,
    "deploy": 2,
    "event dropped": 8,
    "event doubled": 8,
    "bank rate limit": 6,
    "model rate limit": 4,
    "bank's answer lost": 10,
    "tokens expired": 5,
    "answers raced": 8,
    "callers raced": 5,
    "signal doubled": 5,
    "steer": 10,
    "cancel of an agent": 2,
    "cancel of a workflow": 2,
}
"""How many of each fault there are in a hundred."""
_ON_INNGEST = {"cancel in the dashboard": 2}

_TAKEOVER = LEASE + SETTLE


class Faults:
    def __init__(self, fleet, random):
        self.struck = Counter()
        self._fleet, self._random = fleet, random
        self.kinds = DECK | (_ON_INNGEST if fleet.server else {})
        self._deck = deque()
        self._put_off = []
        self._direct = {
            "SIGKILL": self._kill,
            "SIGSTOP": self._freeze,
            "Postgres killed": self._kill_postgres,
            "engine wiped": self._wipe_engine,
            "deploy": self._deploy,
            "tokens expired": self._expire_tokens,
        }

    def deal(self):
        """Inject one more fault. A fault that finds no target is retried at each later deal."""
        if not self._deck:
            cards = list(Counter(self.kinds).elements())
            self._deck.extend(self._random.sample(cards, len(cards)))
        self._put_off.append(self._deck.popleft())
        for name in dict.fromkeys(self._put_off):
            if self._direct[name]() if name in self._direct else self._fleet.traps.set(name):
                self._put_off.remove(name)
                self.struck[name] += name in self._direct
                journal.info("%s: dealt", name)

    def collect(self):
        for name, pid, at in self._fleet.traps.collect():
            self.struck[name] += 1
            journal.info("%s: struck %s at %s", name, pid, at)
            if name.startswith("SIGSTOP") and (worker := self._fleet.find(pid)):
                self._fleet.freeze(worker, _TAKEOVER + self._random.uniform(1, 5), since=at)

    def _kill(self):
        if awake := self._fleet.awake():
            self._random.choice(awake).kill()
        return bool(awake)

    def _freeze(self):
        if awake := self._fleet.awake():
            self._fleet.freeze(self._random.choice(awake), self._random.uniform(0.2, 2 * _TAKEOVER))
        return bool(awake)

    def _kill_postgres(self):
        self._fleet.postgres.kill()
        self._fleet.postgres.start()
        return True

    def _wipe_engine(self):
        fleet = self._fleet
        if fleet.server:
            with fleet.dashboard:
                if fleet.unheard_cancels:  # With the only record of a cancel gone, the run is meant to go on.
                    return False
                fleet.server.kill()
                fleet.server.start()
            fleet.synced = False
            return True
        # The local engine is the memory of its workers.
        doomed = [each for each in fleet.workers if each.frozen] + fleet.awake()
        if len(doomed) < len(fleet.workers):
            return False
        for worker in doomed:
            worker.kill()
        return True

    def _deploy(self):
        """A worker that is frozen misses it, and comes back with the old code."""
        fleet = self._fleet
        if not (awake := fleet.awake()):
            return False
        fleet.version += 1
        for worker in awake:
            fleet.retire(worker)
        fleet.synced = False
        return True

    def _expire_tokens(self):
        live = not all(token.expired for token in self._fleet.issuer.tokens)
        self._fleet.issuer.expire()
        return live
