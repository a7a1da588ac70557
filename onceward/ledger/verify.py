"""Checks a run's record against itself."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from onceward.base.errors import LedgerError
from onceward.definitions.files import MAX_FILES
from onceward.ledger.blobs import manifest_of, read_manifest
from onceward.ledger.facts import link, load_fact
from onceward.ledger.rows import RunRow, dump_state, load_state
from onceward.ledger.schema import FORMAT
from onceward.ledger.store import Ledger
from onceward.state import facts as f
from onceward.state.apply import apply
from onceward.state.decide import Wait, decide
from onceward.state.run import State

WRONG_CHECKPOINT = "The checkpoint is not what the facts add up to. `onceward verify --repair` rebuilds it."


@dataclass
class Verified:
    """One tenant's blobs and manifests that have passed, so that runs which share them do not read them again."""

    blobs: set[str] = field(default_factory=set)
    manifests: set[str | None] = field(default_factory=set)

    def clear_if_full(self) -> None:
        if len(self.blobs) + len(self.manifests) > 5 * MAX_FILES:
            self.blobs.clear()
            self.manifests.clear()


def rebuild_checkpoint(ledger: Ledger, run: RunRow) -> RunRow:
    state = ledger.journal.replay(run)
    with ledger.lock(run.id) as locked:
        if locked.row.seq == run.seq:
            locked.row.checkpoint, locked.row.format, locked.row.due_at = dump_state(state), FORMAT, locked.now
    return locked.row


def audit(ledger: Ledger, run: RunRow, verified: Verified) -> Iterator[str]:
    """Every fault in the chain, the blobs, the checkpoint and the pairing of calls with results."""
    verified.clear_if_full()
    state, head = State(), b""
    results: Counter[int] = Counter()
    damaged: set[str] = set()
    try:
        for row, body in ledger.journal.rows(run):
            if row["seq"] != state.seq + 1:
                break
            if not isinstance(body, bytes) or link(head, row, body) != row["hash"]:
                yield f"Fact {row['seq']} does not match the hash chain: it was changed after it was written."
                return
            fact = load_fact(row["kind"], row["version"], body)
            yield from _check_fact(ledger, run, fact, row["seq"], verified, damaged)
            if isinstance(fact, f.CallSettled):
                results[fact.call] += 1
            state, head = apply(state, fact), row["hash"]
    except LedgerError as error:
        yield str(error)
        return
    except (LookupError, ValueError, TypeError) as error:
        yield f"Fact {state.seq + 1} cannot follow the facts before it ({type(error).__name__})."
        return
    if state.seq != run.seq:
        yield f"Fact {state.seq + 1} of {run.seq} is missing."
        return
    if head != run.head:
        yield "The last fact is not the one that the run row names."
    yield from _check_state(run, state, results)


def _check_fact(
    ledger: Ledger, run: RunRow, fact: f.Fact, seq: int, verified: Verified, damaged: set[str]
) -> Iterator[str]:
    digests = [value.blob for value in vars(fact).values() if isinstance(value, f.Content) and value.blob]
    if (manifest := manifest_of(fact)) not in verified.manifests:
        digests += [file.digest for file in read_manifest(ledger.blobs, run.tenant, manifest).values()]
    digests += [file.digest for file in getattr(fact, "attached", ())]
    digests += [each.blob for file in getattr(fact, "shown", ()) for each in (file, *file.pages) if each.blob]
    for digest in sorted(set(digests) - verified.blobs - damaged):
        try:
            ledger.blobs.open(run.tenant, digest).close()
            verified.blobs.add(digest)
        except LedgerError as error:
            damaged.add(digest)
            yield f"Fact {seq}: {error}"
    if not damaged:
        verified.manifests.add(manifest)
    if isinstance(fact, f.IntentRecorded) and any(len(fact.approvers) < rule.quorum for rule in fact.rules):
        yield f"Fact {seq} sends {fact.tool} with fewer approvals than its rule needs."


def _check_state(run: RunRow, state: State, results: Counter[int]) -> Iterator[str]:
    try:
        # An older format's lacks some of the state, and is rebuilt before the run moves.
        stored = load_state(run.checkpoint)
        matches = stored == state if run.format == FORMAT else (stored.seq, stored.ended) == (state.seq, state.ended)
    except LedgerError:
        matches = False
    if not matches:
        yield WRONG_CHECKPOINT
    owed = {call.number for call in state.open_calls if call.is_undoing or not state.ended}
    for number in range(1, state.calls_made + 1):
        if results[number] != (number not in owed):
            yield f"Call {number} has {results[number]} results."
    if run.lease and isinstance(decide(state), Wait) and not any(call.child for call in state.calls.values()):
        yield "A lease is held although there is nothing to do."
