"""Commands that act on one run."""

from typing import Annotated, Literal

import typer

from onceward import InvalidInputError
from onceward.cli.command import As, Json, OnlyTenant, Reason, RunId, actor_of, open_app, parse_json
from onceward.cli.output import Screen, summary_line
from onceward.cli.run import gather_files
from onceward.cli.status import actor_option, show_how_to_continue, show_receipt, show_wait_for_sender

Outcome = Literal["done", "not_done", "failed"]


def budget(
    run_id: RunId,
    turns: Annotated[int | None, typer.Option("--turns", metavar="N", help="The new total.")] = None,
    tokens: Annotated[int | None, typer.Option("--tokens", metavar="N", help="The new total.")] = None,
    dollars: Annotated[float | None, typer.Option("--dollars", metavar="X", help="The new total.")] = None,
    actor: As = None,
    tenant: OnlyTenant = None,
    json: Json = False,
) -> None:
    """Show what a run and its children have used, or raise its budget."""
    screen, actor = Screen(json), actor_of(actor)
    with open_app() as app:
        run = app.run(run_id, tenant=tenant)
        if raising := (turns, tokens, dollars) != (None, None, None):
            run.raise_budget(turns=turns, tokens=tokens, dollars=dollars, actor=actor)
        screen.json(described := run.describe())
        used = {name: getattr(run.usage, name) for name in described["limits"]}
        screen.value(
            [
                {"budget": name, "used": "unknown" if used[name] is None else used[name], "limit": limit or "none"}
                for name, limit in described["limits"].items()
            ]
        )
        if raising:
            show_how_to_continue(screen, app, [run.id], actor)


def cancel(
    run_id: RunId, reason: Reason = None, actor: As = None, tenant: OnlyTenant = None, json: Json = False
) -> None:
    """Stop a run, and list the writes that it had already sent."""
    screen, actor = Screen(json), actor_of(actor)
    with open_app() as app:
        run = app.run(run_id, tenant=tenant)
        already = run.status == "cancelled"
        receipt = run.cancel(actor=actor, reason=reason)
        more = "Nothing more will be sent" + ("" if run.status == "cancelled" else ", other than by its clean-up")
        screen.say(f"{run.id} {'was already' if already else 'is'} cancelled. {more}.")
        show_receipt(screen, run, receipt)
        if run.unresolved:
            show_how_to_continue(screen, app, [run.id], actor)


def complete(
    call: Annotated[str, typer.Argument(metavar="CALL", help="As `onceward show RUN` lists it.")],
    result: Annotated[str | None, typer.Option("--result", metavar="JSON", help="Its result.")] = None,
    error: Annotated[str | None, typer.Option("--error", metavar="TEXT", help="Why it did nothing.")] = None,
    actor: As = None,
    tenant: OnlyTenant = None,
    json: Json = False,
) -> None:
    """Hand in the result of a pending call."""
    screen, actor = Screen(json), actor_of(actor)
    value = None if result is None else parse_json(result, "--result")
    with open_app() as app:
        run = app.run_of(call, tenant=tenant)
        run.complete(call, value, error=error, actor=actor)
        screen.json(run.describe() | {"call": call})
        screen.say(f"{call}: its {'result' if error is None else 'failure'} is recorded.")
        show_how_to_continue(screen, app, [run.id], actor)


def fork(
    run_id: RunId,
    hop: Annotated[int | None, typer.Option("--hop", metavar="N", help="Go on after it. Default: the last.")] = None,
    message: Annotated[str | None, typer.Option("--message", metavar="TEXT", help="For the model.")] = None,
    model: Annotated[str | None, typer.Option("--model", metavar="NAME", help="Instead of the agent's.")] = None,
    actor: As = None,
    tenant: OnlyTenant = None,
    json: Json = False,
) -> None:
    """Start a new run from a point in another's history. It repeats none of the original's writes."""
    screen, actor = Screen(json), actor_of(actor)
    with open_app() as app:
        forked = app.run(run_id, tenant=tenant).fork(hop=hop, message=message, model=model, actor=actor)
        screen.json(forked.describe())
        screen.say(f"{forked.id} is a fork of {run_id}.")
        show_how_to_continue(screen, app, [forked.id], actor)


def resolve(
    call: Annotated[str, typer.Argument(metavar="CALL", help="As `onceward show RUN` lists it.")],
    done: Annotated[bool, typer.Option("--done", help="It happened.")] = False,
    not_done: Annotated[bool, typer.Option("--not-done", help="It did not happen: send it again.")] = False,
    failed: Annotated[bool, typer.Option("--failed", help="It did not happen: tell the model.")] = False,
    worker_gone: Annotated[
        bool, typer.Option("--worker-gone", help="The worker that was sending it has ended. Make sure of that first.")
    ] = False,
    result: Annotated[str | None, typer.Option("--result", metavar="JSON", help="With --done: its result.")] = None,
    note: Annotated[str | None, typer.Option("--note", metavar="TEXT", help="For the model and the record.")] = None,
    attempt: Annotated[
        int | None, typer.Option("--attempt", metavar="N", help="Which send you looked into, if there were several.")
    ] = None,
    actor: As = None,
    tenant: OnlyTenant = None,
    json: Json = False,
) -> None:
    """Say what became of a write whose outcome is unknown."""
    screen, actor = Screen(json), actor_of(actor)
    flags: dict[Outcome, bool] = {"done": done, "not_done": not_done, "failed": failed}
    if sum(flags.values()) + worker_gone != 1:
        raise InvalidInputError("Say what happened with exactly one of --done, --not-done, --failed and --worker-gone.")
    if worker_gone and (result is not None or attempt is not None):
        raise InvalidInputError("--worker-gone says nothing of the outcome, so it takes no --result or --attempt.")
    outcome = next((name for name, given in flags.items() if given), None)
    value = None if result is None else parse_json(result, "--result")
    with open_app() as app:
        run = app.run_of(call, tenant=tenant)
        if outcome:
            found = run.snapshot().open_call(call)
            run.resolve(call, outcome, attempt=attempt, result=value, note=note, actor=actor)
            screen.say(f"{call}: recorded as {outcome.replace('_', ' ')}.")
            if outcome == "not_done" and found and not found.can_resend:
                screen.say("It will not be sent again, since its run has been stopped or steered.")
        else:
            run.declare_worker_gone(call, actor=actor, note=note)
            screen.say(f"{call}: recorded that its worker is gone.")
        screen.json(run.describe() | {"call": call, "outcome": outcome})
        if still_open := run.snapshot().open_call(call):
            show_wait_for_sender(screen, still_open, actor_option(actor))
        show_how_to_continue(screen, app, [run.id], actor)


def retry(run_id: RunId, actor: As = None, tenant: OnlyTenant = None, json: Json = False) -> None:
    """Continue a stuck run from the hop that failed."""
    screen, actor = Screen(json), actor_of(actor)
    with open_app() as app:
        run = app.run(run_id, tenant=tenant)
        run.retry(actor=actor)
        screen.json(run.describe())
        screen.say(f"{run.id} will be tried again.")
        show_how_to_continue(screen, app, [run.id], actor)


def send(
    run_id: RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The signal's name.")],
    value: Annotated[str | None, typer.Option("--value", metavar="JSON", help="Its value.")] = None,
    actor: As = None,
    tenant: OnlyTenant = None,
    json: Json = False,
) -> None:
    """Send a run a signal. It is kept until the run waits for it, and voids nothing."""
    screen, actor = Screen(json), actor_of(actor)
    given = None if value is None else parse_json(value, "--value")
    with open_app() as app:
        run = app.run(run_id, tenant=tenant)
        run.send(name, given, actor=actor)
        screen.json(run.describe())
        screen.say("The signal is recorded.")
        show_how_to_continue(screen, app, [run.id], actor)


def undo(
    target: Annotated[str, typer.Argument(metavar="RUN|CALL", help="A run, for all its writes, or one write.")],
    reason: Reason = None,
    actor: As = None,
    tenant: OnlyTenant = None,
    json: Json = False,
) -> None:
    """Undo the writes that have an undo, newest first. Each undo needs its own approval, if it has one."""
    screen, actor, call = Screen(json), actor_of(actor), target if target.startswith("call_") else None
    with open_app() as app:
        run = app.run_of(call, tenant=tenant) if call else app.run(target, tenant=tenant)
        writes = run.undo(call, actor=actor, reason=reason)
        screen.json(run.describe() | {"undoing": [vars(each) for each in writes]})
        if writes:
            screen.heading("To be undone, in this order:")
            screen.lines(summary_line(f"  {x.id}  {x.tool}  {x.outcome}  ", x.args, screen.width) for x in writes)
            show_how_to_continue(screen, app, [run.id], actor)
        else:
            screen.say(f"{target} has nothing to undo: no write that has an undo still stands.")


def steer(
    run_id: RunId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="For the model. It also answers an open question.")],
    file: Annotated[
        list[str] | None, typer.Option("--file", metavar="[NAME=]PATH", help="Send this file too. May be repeated.")
    ] = None,
    actor: As = None,
    tenant: OnlyTenant = None,
    json: Json = False,
) -> None:
    """Send a run a message. Writes not yet dispatched are void; a completed or cancelled run goes on."""
    screen, actor = Screen(json), actor_of(actor)
    with open_app() as app:
        run = app.run(run_id, tenant=tenant)
        receipt = run.steer(text, actor=actor, files=gather_files(file or ()))
        screen.say(f"The message is recorded. The model of {run.id} reads it before anything more is sent.")
        show_receipt(screen, run, receipt)
        show_how_to_continue(screen, app, [run.id], actor)
