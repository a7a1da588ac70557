"""Tells another system that a run waits or has ended. The address is configured, and never comes from a request."""

import json
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from onceward.app.views import moment
from onceward.base.errors import (
    ConfigurationError,
    TryLater,
)
from onceward.base.serialization import plain
from onceward.definitions.webhooks import (
    Callback,
    Occasion,
    sign,
    standard_key,
)
from onceward.ledger.outbox import Change, Item, Notice
from onceward.ledger.rows import approval_id, call_id
from onceward.state import facts as f

if TYPE_CHECKING:
    import httpx


_TIMEOUT = 10


class CallbackOutboxHandler:
    def __init__(self, callback: Callback) -> None:
        if not [standard_key(each) for each in callback.secrets]:
            raise ConfigurationError(f"Callback {callback.name!r} needs secret=, or ONCEWARD_CALLBACK_SECRET.")
        self.kind = f"callback {callback.name}"
        self._callback = callback

    def notices(self, change: Change) -> Iterator[Notice]:
        run, wanted = change.run, self._callback
        if wanted.tenant not in (None, run.tenant) or (wanted.agents and run.agent not in wanted.agents):
            return
        undos = _requests_to_undo(change)
        for seq, fact in enumerate(change.facts, change.before.seq + 1):
            occasion, details = _occasion(run.id, fact, undos)
            if occasion in wanted.on:
                data = {"run_id": run.id, "seq": seq, "agent": run.agent, "tenant": run.tenant, "parent": run.parent_id}
                if occasion == "ended" and change.after.driver == "call":
                    details |= _result_of_call(run.id, change.facts)
                yield Notice(
                    {"type": f"run.{occasion}", "timestamp": plain(moment(change.now)), "data": data | details}
                )

    def deliver(self, item: Item) -> None:
        body = json.dumps(item.body, separators=(",", ":")).encode()
        message_id, stamp = f"msg_{item.run_id[4:]}_{item.body['data']['seq']}", str(int(time.time()))
        headers = {"content-type": "application/json", "webhook-id": message_id, "webhook-timestamp": stamp}
        headers["webhook-signature"] = sign(self._callback.secrets, message_id, stamp, body)
        # Streamed and left unread: only the status matters, and the body may be of any size.
        with self._client.stream("POST", self._callback.url, content=body, headers=headers) as response:
            if not response.is_success:
                after = response.headers.get("retry-after", "")
                pause = min(int(after), 3600) if after.isascii() and after.isdigit() and len(after) < 10 else None
                raise TryLater(f"the receiver answered {response.status_code}", pause)

    @cached_property
    def _client(self) -> "httpx.Client":
        import httpx

        return httpx.Client(timeout=_TIMEOUT, follow_redirects=False)


def outbox_handlers_for(callbacks: Sequence[Callback]) -> list[CallbackOutboxHandler]:
    if not isinstance(callbacks, Sequence) or not all(isinstance(each, Callback) for each in callbacks):
        raise ConfigurationError("Onceward takes callbacks=[Callback(url), ...].")
    if len({each.name for each in callbacks}) < len(callbacks):
        raise ConfigurationError("Two callbacks have the same name. Give each a name= of its own.")
    return [CallbackOutboxHandler(each) for each in callbacks]


def _result_of_call(run_id: str, facts: Sequence[f.Fact]) -> dict[str, str]:
    settled = [each for each in facts if isinstance(each, f.CallSettled)]
    return {"call_id": call_id(run_id, settled[-1].call), "call_status": settled[-1].status} if settled else {}


def _requests_to_undo(change: Change) -> set[int]:
    """The call numbers of the open requests to undo. A new fork closes those it inherits, without announcing it."""
    if any(isinstance(fact, f.RunForked) for fact in change.facts):
        return set()
    return {call.number for call in change.before.calls.values() if call.undo}


def _occasion(run_id: str, fact: f.Fact, undos: set[int]) -> tuple[Occasion | None, dict[str, str]]:
    """The event that a fact announces, with ids only: the receiver reads the content by API, with its own rights."""
    match fact:
        case f.RunEnded():
            return "ended", {"status": fact.status}
        case f.CallSettled() if fact.call in undos:
            return "undo_ended", {"call_id": call_id(run_id, fact.call), "call_status": fact.status}
        case f.RunStuck():
            return "stuck", {}
        case f.ApprovalRequested():
            return "waiting", {"waiting_for": "approval", "approval_id": approval_id(run_id, fact.request)}
        case (
            f.CallHeld(hold="unknown_outcome" | "reconnect" | "resume")
            | f.CallPending(hold="input" | "callback" | "signal")
        ):
            return "waiting", {"waiting_for": fact.hold, "call_id": call_id(run_id, fact.call)}
        case f.CallHeld(hold="sender", still=False):
            return "waiting", {"waiting_for": "unknown_outcome", "call_id": call_id(run_id, fact.call)}
        case f.BudgetReached():
            return "waiting", {"waiting_for": "budget"}
    return None, {}
