"""The Inngest functions. No body branches on agent code, so no deploy can change a replay."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import inngest

from onceward.base.errors import ConfigurationError, ConflictError, InvalidInputError
from onceward.base.units import seconds
from onceward.definitions.agent import Agent, SharedLimit, Throttle
from onceward.engines.cancellations import cancelled_runs
from onceward.engines.events import SWEEP_MINUTES, Cron, InngestEngine, Subscription
from onceward.engines.segments import Segment
from onceward.engines.steps import Next, Step, Steps
from onceward.ledger.database import low_priority
from onceward.ledger.store import Ledger
from onceward.telemetry.context import LogContext
from onceward.telemetry.errors import attempt
from onceward.worker.dispatch import DELIVERIES_AT_ONCE, deliver_notices

_INVOKED, _CANCELLED = "inngest/function.invoked", "inngest/function.cancelled"
_MOST_RETRIES = 20
_TRIES_FOR_A_TRACE = 3
_WAKE_PAUSES = (1, 2, 4, 8)  # Seconds. After these the sweep takes over.
_EACH_HANDLER = [inngest.Concurrency(key="event.data.kind", limit=DELIVERIES_AT_ONCE)]


def build_functions(
    client: inngest.Inngest,
    agents: Sequence[Agent],
    ledger: Ledger,
    steps: Steps,
    engine: InngestEngine,
    sweep: Callable[[], Any],
    subscriptions: Sequence[Subscription],
    crons: Sequence[Cron],
    invoked: Callable[[inngest.ContextSync, Agent], Any],
) -> list[inngest.Function[Any]]:
    events = engine.events

    def run(ctx: inngest.ContextSync) -> str | None:
        segment = Segment.read(ctx.event.data)

        def apply_cancels(offers: Sequence[tuple[str, Segment]]) -> None:
            for event_id, offered in offers:
                for owner in cancelled_runs(client, event_id, needs_trace=ctx.attempt < _TRIES_FOR_A_TRACE):
                    steps.cancelled(offered, owner)

        def claim(step: Step) -> Next:
            apply_cancels([*engine.earlier_offers(segment, ctx.event.id), *engine.offers_above_a_write(segment)])
            return steps.claim_and_hop(step)

        def hop(step: Step, label: str) -> Next:
            apply_cancels(engine.offers_above_a_write(segment))
            return steps.hop(step, label)

        with low_priority(), LogContext(segment.run, segment.agent, segment.tenant):
            return _run_segment(ctx, segment, claim, hop, steps, engine)

    def run_or_start(agent: Agent) -> Callable[[inngest.ContextSync], Any]:
        return lambda ctx: invoked(ctx, agent) if ctx.event.name == _INVOKED else run(ctx)

    def wake(ctx: inngest.ContextSync) -> None:
        """An event sent before its wait exists is lost, so repeat it until the inbox has been read."""
        send = engine.wake_ended if ctx.event.data.get("ended") else engine.wake_again
        # Outside any step, so it is repeated after each pause, and costs no step if the first wake-up was enough.
        if attempt(send, str(ctx.event.data["run"])):
            for pause in _WAKE_PAUSES:
                ctx.step.sleep("pause", timedelta(seconds=pause))

    def cancelled(ctx: inngest.ContextSync) -> bool:
        data: Any = ctx.event.data
        return attempt(steps.cancelled, Segment.read(data["event"]["data"]), data["run_id"])

    def notify(ctx: inngest.ContextSync) -> int:
        queue = str(ctx.event.data["run"]), str(ctx.event.data["kind"])
        delivered = attempt(deliver_notices, ledger, *queue)
        attempt(engine.deliver_later, [queue])
        return delivered

    def swept(_: float) -> Any:
        counts = sweep()
        engine.deliver_later()
        return counts

    def on(*names: str, expression: str | None = None) -> list[inngest.TriggerCron | inngest.TriggerEvent]:
        return [inngest.TriggerEvent(event=name, expression=expression) for name in names]

    ours = f'event.data.event.data.onceward == "{events.app}"'
    timers = [Cron("onceward-sweep", f"*/{SWEEP_MINUTES} * * * *", swept), *crons] if engine.sweeps else []
    create = client.create_function
    return [
        *(
            create(
                fn_id=f"agent-{agent.name}",
                name=agent.name,
                trigger=on(*map(events.run_name, agent.names)),
                concurrency=_concurrency(events.app, agent) or None,
                priority=inngest.Priority(run="event.data.priority") if agent.priority else None,
                throttle=_throttle(agent.throttle) if agent.throttle else None,
            )(run_or_start(agent))
            for agent in agents
        ),
        *(create(fn_id=each.id, trigger=on(each.event))(_subscriber(each)) for each in subscriptions),
        create(fn_id="onceward-orphan", trigger=on(events.orphan_name))(run),
        create(fn_id="onceward-wake", trigger=on(events.wake_name))(wake),
        create(fn_id="onceward-notices", trigger=on(events.notices_name), concurrency=_EACH_HANDLER)(notify),
        create(fn_id="onceward-cancelled", trigger=on(_CANCELLED, expression=ours), retries=_MOST_RETRIES)(cancelled),
        *(create(fn_id=each.id, trigger=inngest.TriggerCron(cron=each.expression))(_timer(each)) for each in timers),
    ]


def _timer(cron: Cron) -> Callable[[inngest.ContextSync], Any]:
    return lambda ctx: attempt(cron.fire, ctx.event.ts / 1000)


def _subscriber(subscription: Subscription) -> Callable[[inngest.ContextSync], Any]:
    def received(ctx: inngest.ContextSync) -> Any:
        try:
            return attempt(subscription.receive, ctx.event.id or ctx.run_id, ctx.event.data)
        except (InvalidInputError, ConflictError, ConfigurationError) as error:
            raise inngest.NonRetriableError(str(error)) from None

    return received


def _concurrency(app: str, agent: Agent) -> list[inngest.Concurrency]:
    limits, overall = [], agent.concurrency
    if isinstance(overall, SharedLimit):
        limits.append(inngest.Concurrency(scope="env", key=f'"{app} {overall.name}"', limit=overall.limit))
    elif overall:
        limits.append(inngest.Concurrency(limit=overall))
    if agent.tenant_concurrency:
        limits.append(inngest.Concurrency(key="event.data.tenant", limit=agent.tenant_concurrency))
    return limits


def _throttle(throttle: Throttle) -> inngest.Throttle:
    key = "event.data.tenant_start" if throttle.per_tenant else "event.data.start"
    return inngest.Throttle(key=key, limit=throttle.limit, period=timedelta(seconds=seconds(throttle.period)), burst=0)


def _run_segment(
    ctx: inngest.ContextSync,
    segment: Segment,
    claim: Callable[[Step], Next],
    hop: Callable[[Step, str], Next],
    steps: Steps,
    engine: InngestEngine,
) -> str | None:
    step = Step(segment, ctx.run_id, count=0)
    following = ctx.step.run(segment.first or "claim", attempt, claim, step)
    while following["next"] not in ("roll", "done"):
        label, count = following["label"], step.count + 1
        if following["next"] == "go":
            step = Step(segment, ctx.run_id, count)
            following = ctx.step.run(label, attempt, hop, step, label)
            continue
        span = timedelta(seconds=following["seconds"])
        if following["next"] == "sleep":
            ctx.step.sleep(label, span)
        else:
            match = f'async.data.run == "{segment.run}"'
            ctx.step.wait_for_event(label, event=engine.events.signal_name, if_exp=match, timeout=span)
        step = Step(segment, ctx.run_id, count + 1)
        following = ctx.step.run("inbox", attempt, steps.resume, step)
    if following["next"] == "roll":
        ctx.step.run("continue", attempt, engine.roll, segment)
    if "failed" in following:
        raise inngest.NonRetriableError(following["failed"])
    return following.get("did")
