"""Reads a run's conversation for its model: folded and cached, with a tool to page through what was too large."""

import re
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from onceward.base.serialization import as_text
from onceward.definitions.context import Context
from onceward.definitions.effects import Read, ToolError
from onceward.definitions.tool import AnyTool, Tool
from onceward.ledger import queries
from onceward.ledger.rows import RunRow
from onceward.ledger.store import Ledger
from onceward.state import facts as f
from onceward.state.conversation import Conversation, steer_line, write_line
from onceward.state.run import State

_CACHED_RUNS = 256

# Small enough that a page, however it is escaped, is never itself cut to a preview.
_PAGE = 3000
_MATCHES = 10
_AROUND = 100


@dataclass
class _Folded:
    conversation: Conversation
    seq: int = 0
    hash: bytes = b""


class Conversations:
    """Keeps recent runs' conversations folded, so that a hop reads only the facts that are new to it."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._cache: OrderedDict[str, _Folded] = OrderedDict()
        self._lock = threading.Lock()

    @contextmanager
    def of(self, run: RunRow, state: State) -> Iterator[Conversation]:
        # Taken out while in use: a stale worker in this process must not share it.
        with self._lock:
            folded = self._cache.pop(run.id, None)
        first = state.window.fold_from
        if folded is None or folded.seq < first or not self._catch_up(run, folded, folded.seq):
            load, read_blob = partial(self._ledger.load, run.tenant), partial(self._ledger.blobs.get, run.tenant)
            folded = _Folded(Conversation(load, read_blob))
            self._catch_up(run, folded, first)
        yield folded.conversation
        with self._lock:
            self._cache[run.id] = folded
            if len(self._cache) > _CACHED_RUNS:
                self._cache.popitem(last=False)

    def _catch_up(self, run: RunRow, folded: _Folded, first: int) -> bool:
        """Fold in new facts. False if the cached history is not this run's, as after a restore from backup."""
        for entry in self._ledger.journal.entries(run, first, warm=True):
            if entry.seq > folded.seq:
                folded.conversation.add(entry.seq, entry.fact)
                folded.seq, folded.hash = entry.seq, entry.hash
            elif entry.hash != folded.hash:
                return False
        return folded.seq == run.seq


def paging_tool(ledger: Ledger) -> AnyTool:
    def read_result(
        ctx: Context,
        ref: str | int,
        offset: Annotated[int, Field(ge=0)] = 0,
        search: Annotated[str, Field(max_length=100)] = "",
    ) -> dict[str, Any]:
        """Read a page of something that was too large to show whole, or search it.

        Args:
            ref: As given where it was cut.
            offset: The character to start from.
            search: Text to find, in any letter case. You then get each match's offset and surroundings.
        """
        text = _whole(ledger, ledger.row(ctx.run_id), str(ref))
        if not search:
            end = offset + _PAGE
            return {"length": len(text), "text": text[offset:end], "next_offset": end if end < len(text) else None}
        found = list(islice(re.compile(re.escape(search), re.IGNORECASE).finditer(text, offset), _MATCHES + 1))
        matches = [{"offset": x.start(), "text": text[max(x.start() - _AROUND, 0) : x.end() + _AROUND]} for x in found]
        more = found[_MATCHES].start() if len(found) > _MATCHES else None
        return {"length": len(text), "matches": matches[:_MATCHES], "next_offset": more}

    return Tool(read_result, effect=Read())


def _whole(ledger: Ledger, run: RunRow, ref: str) -> str:
    if ref == "messages":
        entries = ledger.journal.entries(run)
        return "\n".join(steer_line(x.fact, x.seq) for x in entries if isinstance(x.fact, f.MessageReceived))
    if ref == "writes":
        with ledger.database.read() as connection:
            tree = [run, *queries.descendants(connection, run)]
        return "\n".join(line for each in tree for line in _writes(ledger, each))
    if re.fullmatch("[0-9]{1,9}", ref) and 0 < int(ref) <= run.seq:
        for content in vars(ledger.journal.fact(run, int(ref))).values():
            if isinstance(content, f.Content):
                return as_text(ledger.load(run.tenant, content))
    raise ToolError(f"There is nothing at ref {ref!r:.40}. Use the ref that was given where the text was cut.")


def _writes(ledger: Ledger, run: RunRow) -> Iterator[str]:
    sent: dict[int, f.IntentRecorded] = {}
    for entry in ledger.journal.entries(run):
        match entry.fact:
            case f.IntentRecorded() as intent:
                sent[intent.call] = intent
            case f.CallSettled(call=call, status=status) if call in sent:
                yield write_line(sent[call].tool, sent[call].args, status)
            case f.DoubtCleared(call=call, happened=happened):
                yield write_line(sent[call].tool, sent[call].args, "done" if happened else "failed")
            case f.RunForked(writes=writes):
                yield from writes
