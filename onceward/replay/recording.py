"""A run's history with its descendants': read from a ledger without changing it, or from a saved file."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, NamedTuple

from onceward.app.runtime import Services
from onceward.base.errors import ConflictError, InvalidInputError
from onceward.base.names import check_tenant
from onceward.base.serialization import decode, encode
from onceward.catalog import store
from onceward.catalog.listings import owner_of
from onceward.definitions.messages import Usage
from onceward.ledger.facts import dump_fact, load_fact
from onceward.ledger.rows import RunRow
from onceward.state import facts as f
from onceward.state.apply import apply
from onceward.state.decide import Status, decide, status_of
from onceward.state.run import State

FORMAT = 1
_MARK = "onceward_recording"
_DIGEST = re.compile(rb"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")


class Entry(NamedTuple):
    at: float
    fact: f.Fact


@dataclass
class History:
    """One run's facts. A fork's begin with those that it inherits."""

    id: str
    first_id: str
    """The id of the run that began the history, which a workflow knows as `flow.run_id`."""
    entries: list[Entry]

    @property
    def started(self) -> f.RunStarted:
        first = self.entries[0].fact
        assert isinstance(first, f.RunStarted)
        return first

    @cached_property
    def state(self) -> State:
        return reduce(apply, (each.fact for each in self.entries), State())

    @property
    def status(self) -> Status:
        return status_of(self.state, decide(self.state))[0]

    @property
    def output(self) -> f.Content | None:
        if self.state.ended != "completed":
            return None
        last = self.entries[self.state.reply_seq - 1].fact
        return last.result if isinstance(last, f.CallSettled) else getattr(last, "output", None)

    @property
    def usage(self) -> Usage:
        """Inherited turns count, since a replay takes those too."""
        return sum((getattr(each.fact, "usage", Usage()) for each in self.entries), Usage())

    @property
    def last_model(self) -> str | None:
        return next((x.fact.model for x in reversed(self.entries) if isinstance(x.fact, f.ModelReplied)), None)


@dataclass
class Recording:
    id: str
    agent: str
    tenant: str
    histories: dict[str, History]
    """By run id."""
    read_blob: Callable[[str], bytes | None]
    listings: dict[str, Any] = field(default_factory=dict)
    """The tools that each MCP server last listed, by its name."""

    @classmethod
    def of(cls, services: Services, row: RunRow) -> "Recording":
        """Read a run from its ledger. Raises ConflictError if it has been erased, or is in the middle of its work."""
        ledger, histories, rows = services.ledger, {}, [row]
        if row.erased_at:
            raise ConflictError(f"{row.id} has been erased, so there is no history to replay.")
        for each in rows:
            if each.root_id == row.root_id and (each.status == "running" or each.unread):
                raise ConflictError(f"{each.id} is still running. Replay it once it has ended or waits.")
            first = each
            while first.origin_id:
                first = ledger.row(first.origin_id)
            entries = [Entry(stored.at, stored.fact) for stored in ledger.journal.entries(each)]
            histories[each.id] = History(each.id, first.id, entries)
            rows += [child for child in map(ledger.row, _own_children(entries)) if not child.erased_at]
        catalogs = filter(None, (services.catalogs.get(each.agent) for each in rows))
        listings = {
            server.name: store.load_listing(ledger.database, owner_of(server, row.tenant), key)
            for catalog in dict.fromkeys(catalogs)
            for key, server in catalog.inventories.servers(row.tenant).items()
        }

        def read_blob(digest: str) -> bytes | None:
            return ledger.blobs.get(row.tenant, digest) if ledger.blobs.has(row.tenant, digest) else None

        return cls(row.id, row.agent, row.tenant, histories, read_blob, listings)

    @classmethod
    def load(cls, path: Path) -> "Recording":
        try:
            saved = decode(path.read_bytes())
            if saved[_MARK] > FORMAT:
                raise InvalidInputError(f"A newer Onceward saved {path}. Upgrade this one.")
            histories = {
                run["id"]: History(run["id"], run["first_id"], list(map(_load_entry, run["facts"])))
                for run in saved["runs"]
            }
            blobs = {hashlib.sha256(data).hexdigest(): data for data in map(base64.b64decode, saved["blobs"])}
            root = histories[saved["id"]]
            return cls(root.id, saved["agent"], check_tenant(saved["tenant"]), histories, blobs.get, saved["listings"])
        except OSError as error:
            raise InvalidInputError(f"{path} cannot be read: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError):
            raise InvalidInputError(
                f"{path} is no recording. Make one with `onceward replay RUN --save FOLDER`; "
                "an export lacks the run's files and large results."
            ) from None

    def save(self, folder: Path) -> Path:
        """Save as JSON with one fact to a line, so that a reviewer can read what is being committed."""
        runs = [
            b'{"id": %s, "first_id": %s, "facts": [\n%s\n]}'
            % (encode(each.id), encode(each.first_id), b",\n".join(map(_dump_entry, each.entries)))
            for each in self.histories.values()
        ]
        blobs = [encode(base64.b64encode(data).decode()) for data in self._blobs(b"".join(runs))]
        head = {_MARK: FORMAT, "id": self.id, "agent": self.agent, "tenant": self.tenant, "listings": self.listings}
        parts = (encode(head).removesuffix(b"}"), b",\n".join(runs), b",\n".join(blobs))
        folder.mkdir(parents=True, exist_ok=True)
        (path := folder / f"{self.id}.json").write_bytes(b'%s,\n"runs": [\n%s\n],\n"blobs": [\n%s\n]}\n' % parts)
        return path

    @property
    def root(self) -> History:
        return self.histories[self.id]

    @property
    def usage(self) -> Usage:
        return sum((each.usage for each in self.histories.values()), Usage())

    def _blobs(self, facts: bytes) -> Iterator[bytes]:
        """Yield the blobs that the facts name, and those that these name in turn, as a manifest does its files."""
        texts, seen = [facts], set()
        while texts:
            for digest in _DIGEST.findall(texts.pop()):
                if digest not in seen and (data := self.read_blob(digest.decode())) is not None:
                    texts.append(data)
                    yield data
                seen.add(digest)


def _own_children(entries: list[Entry]) -> list[str]:
    """List a run's children, without those still working at a fork, which stay with the original run."""
    children: dict[int, str] = {}
    working: set[int] = set()
    for _, fact in entries:
        match fact:
            case f.ChildStarted():
                children[fact.call] = fact.run
                working.add(fact.call)
            case f.CallSettled():
                working.discard(fact.call)
            case f.RunForked():
                children = {call: run for call, run in children.items() if call not in working}
    return list(children.values())


def _dump_entry(entry: Entry) -> bytes:
    head = encode({"at": entry.at, "kind": entry.fact.kind, "version": entry.fact.version})
    return b'%s,"data":%s}' % (head.removesuffix(b"}"), dump_fact(entry.fact))


def _load_entry(saved: Mapping[str, Any]) -> Entry:
    return Entry(saved["at"], load_fact(saved["kind"], saved["version"], encode(saved["data"])))
