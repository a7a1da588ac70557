"""Acts on what a webhook or an Inngest event asks for. A redelivery starts and sends nothing."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from onceward.app.application import Application
from onceward.app.run import Run
from onceward.base.errors import (
    ConfigurationError,
    ConflictError,
    InvalidInputError,
    LedgerError,
    OncewardError,
    choices,
)
from onceward.base.names import DEFAULT_TENANT, check_tenant
from onceward.base.redaction import explain, scrub
from onceward.base.serialization import fingerprint
from onceward.base.threads import run_sync
from onceward.base.units import positive_seconds
from onceward.definitions.agent import Agent
from onceward.definitions.webhooks import (
    Action,
    Delivery,
    Handler,
    Identity,
    Signal,
    Start,
    Steer,
    Webhook,
)
from onceward.engines.events import Subscription
from onceward.ledger import deliveries
from onceward.ledger.blobs import read_manifest
from onceward.ledger.kv import was_delivered

MAX_ACTIONS = 1000

_DECISION_FIELDS = ("approval", "approved", "actor", "reason", "args", "confirm")

_Action = tuple[Action, str, str]
"""An action, its deduplication key and its tenant."""


class NoRunYet(ConflictError):
    """A signal has overtaken the delivery that starts its run."""


def receive(
    app: Application, agent: Agent, source: str, handle: Handler | None, delivery: Delivery, tenant: str
) -> list[dict[str, Any]]:
    """Take the actions that a delivery asks for, and return them as JSON. All are committed when this returns.

    An action that cannot be taken is never acknowledged, and holds up no other: it raises once the rest are done.
    """
    return _act_on_all(app, agent, _interpret(source, handle, delivery, tenant))


def receive_webhook(
    app: Application, agent: Agent, hook: Webhook, delivery: Delivery, identity: Identity
) -> list[dict[str, Any]]:
    """As `receive`, under the id of the delivery that this one repeats, if it repeats one."""
    source, database = f"webhook {hook.name}", app._ledger.database
    if hook.retry_window is not None and identity.window < math.inf:
        identity = replace(identity, window=positive_seconds(hook.retry_window, "retry_window"))
    actions, acted_at = None, None
    if not deliveries.is_known(database, hook.tenant, source, identity):
        if not (actions := _interpret(source, hook.handle, delivery, hook.tenant)):
            return []
        if identity.window == math.inf and not identity.keys:  # The signed id deduplicates, so nothing is stored.
            return _act_on_all(app, agent, actions)
        acted_at = max(_times_taken(app, agent, actions), default=None)
    delivery_id = deliveries.identify(database, hook.tenant, source, identity, acted_at)
    if actions is None or delivery_id != delivery.id:
        actions = _interpret(source, hook.handle, replace(delivery, id=delivery_id), hook.tenant)
    return _act_on_all(app, agent, actions)


def _interpret(source: str, handle: Handler | None, delivery: Delivery, tenant: str) -> list[_Action]:
    delivery = replace(delivery, json=scrub(delivery.json, tenant))
    try:
        asked = run_sync(handle(delivery)) if handle else Start(delivery.json)
    except LedgerError:
        raise
    except Exception as error:
        raise InvalidInputError(f"The handler of {source} could not read this delivery: {explain(error)}") from error
    actions = [] if asked is None else list(asked) if isinstance(asked, Sequence) else [asked]
    if len(actions) > MAX_ACTIONS or not all(isinstance(each, Action) for each in actions):
        raise ConfigurationError(
            f"The handler of {source} must return None, or up to {MAX_ACTIONS} Start, Steer and Signal."
        )
    named = []
    for index, action in enumerate(actions):
        name = fingerprint(delivery.id, index) if action.once is None else fingerprint("once", action.once)
        named.append((action, f"{source} {name}", tenant if action.tenant is None else action.tenant))
    return named


def _times_taken(app: Application, agent: Agent, actions: list[_Action]) -> Iterator[float]:
    """Yield when any action was taken before. An earlier version dated no delivery, so the run's times are used."""
    for action, once, tenant in actions:
        with suppress(InvalidInputError):  # It is refused when its turn comes.
            if action.once is None and (found := app.find(agent, action.key or once, tenant=tenant)):
                run = app._ledger.row(found.id)
                with app._ledger.database.read() as connection:
                    taken = was_delivered(connection, tenant, run.id, once)
                if taken:
                    only_starts = isinstance(action, Start) and not (action.key and action.or_steer)
                    yield run.created_at if only_starts else run.updated_at


def _act_on_all(app: Application, agent: Agent, actions: list[_Action]) -> list[dict[str, Any]]:
    done, refused = [], []
    for index, action in enumerate(actions):
        try:
            done.append(_act(app, agent, *action))
        except (InvalidInputError, ConflictError) as error:
            refused.append((index + 1, error))
    if not refused:
        return done
    number, first = refused[0]
    tally = f"{len(done)} of {len(actions)} actions were taken, and not number {number}: " if len(actions) > 1 else ""
    raise type(first)(f"{tally}{first}")


def _act(app: Application, agent: Agent, action: Action, once: str, tenant: str) -> dict[str, Any]:
    if isinstance(action, Signal):
        return _signal(app, agent, action, once, tenant)
    key, text = action.key or once, action.text if isinstance(action, Steer) else action.or_steer
    files = action.files
    if isinstance(action, Start):
        workspace = app._files.first_workspace(check_tenant(tenant), files)
        files = read_manifest(app._ledger.blobs, tenant, workspace)  # A stream can be read only once.
        row, fresh = app._open(agent, action.input, key, tenant, action.actor, delivery=once, workspace=workspace)
        if fresh:
            return {"action": "started", "run_id": row.id}
        run = Run(app._services, row)
    elif found := app.find(agent, key, tenant=tenant):
        run = found
    else:
        return {"action": "ignored", "reason": "No run has that key."}
    if text is None:
        return {"action": "exists", "run_id": run.id}
    repeated = run.steer(text, actor=action.actor, key=once, files=files).repeated
    return {"action": "exists" if repeated else "steered", "run_id": run.id}


def _signal(app: Application, agent: Agent, signal: Signal, once: str, tenant: str) -> dict[str, Any]:
    if (run := app.find(agent, signal.key, tenant=tenant)) is None:
        raise NoRunYet(f"No run of {agent.name!r} has the key {signal.key!r:.200} yet. Send it again later.")
    try:
        new = run.send(signal.name, signal.value, actor=signal.actor, key=once)
    except ConflictError:
        if not run.snapshot().ended:
            raise
        return {"action": "ignored", "run_id": run.id, "reason": "The run has ended."}
    return {"action": "signalled" if new else "exists", "run_id": run.id}


def subscriptions(app: Application, decision_event: str | None) -> Iterator[Subscription]:
    for agent in app.agents.values():
        for name, handle in agent.events.items():
            slug = re.sub(r"[^A-Za-z0-9]+", "-", name)
            function_id = f"agent-{agent.name}-on-{slug}-{fingerprint(name)[:4]}"
            yield Subscription(function_id, name, partial(_receive_event, app, agent, name, handle))
    if decision_event:
        yield Subscription("onceward-decision", decision_event, lambda _, data: _decide(app, data))


def _receive_event(
    app: Application, agent: Agent, name: str, handle: Handler, event_id: str, data: Mapping[str, Any]
) -> list[dict[str, Any]]:
    return receive(app, agent, f"event {name}", handle, Delivery(event_id, dict(data)), DEFAULT_TENANT)


def _decide(app: Application, data: Mapping[str, Any]) -> dict[str, Any]:
    """Apply a decision event. A refusal is returned for the dashboard, not raised: a retry would not change it."""
    try:
        if not isinstance(data.get("approval"), str) or not isinstance(data.get("approved"), bool):
            raise InvalidInputError('The event needs "approval" (its id), "approved" (true or false) and "actor".')
        # A misspelt `args` that was ignored would approve the original arguments. Inngest's own fields start with _.
        if unknown := next((name for name in data if name not in _DECISION_FIELDS and not name.startswith("_")), None):
            raise InvalidInputError(f"A decision has no field {unknown!r:.80}. {choices(unknown, _DECISION_FIELDS)}")
        request = app.approval(data["approval"])
        who: dict[str, Any] = {"actor": data.get("actor"), "reason": data.get("reason")}
        if data["approved"]:
            request.approve(args=data.get("args"), confirm=data.get("confirm"), **who)
            return {"status": request.status} | ({"unconfirmed_edit": True} if request.unconfirmed_edit else {})
        return {"status": request.deny(**who).status}
    except LedgerError:
        raise
    except OncewardError as error:
        return {"refused": str(error)}
