"""Applying a listed action, checking that it helped, and undoing it."""

import shlex
from datetime import timedelta
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field

from connectors.alerts import Alert
from connectors.production.commands import execute, output_of
from connectors.production.monitoring import Prometheus
from onceward import Approval, Context, Read, ToolError, redact, tool
from steps.incidents.setup import ON_CALL, RemedyArguments, load_setup

_FIXED = Field(json_schema_extra={"readOnly": True})


class Applied(BaseModel):
    exit_code: int = Field(validation_alias=AliasChoices("exit_code", "code"))
    """Format 1 stored it as `code`."""
    said: str
    wait: str
    can_undo: bool | None


class CheckResult(BaseModel):
    cleared: bool | None
    """None if there is no way to tell."""
    detail: str


def _preview_remedy(ctx: Context, args: Any) -> dict[str, str]:
    setup = load_setup(ctx.tenant)
    action = setup.action(args.action)
    dry_run = action.fill(action.dry_run, args.arguments)
    try:
        said = output_of(dry_run, min(action.timeout, 60), setup.folder)
    except ToolError as error:
        raise ToolError(f"The dry run failed. {error}") from None
    return {
        "Action": action.description,
        "Command": _display(action.fill(action.run, args.arguments)),
        "Dry run": redact(said.strip(), 3000),
        "Undo": _display(action.fill(action.undo, args.arguments)) if action.undo else "It cannot be undone.",
    }


def _preview_undo(ctx: Context, args: Any) -> dict[str, str]:
    return {"Command": _display(_command(ctx, args.action, args.arguments, undo=True))}


def _display(command: list[str]) -> str:
    return redact(shlex.join(command))


def _command(ctx: Context, name: str, arguments: RemedyArguments, *, undo: bool) -> list[str]:
    action = load_setup(ctx.tenant).action(name)
    if (command := action.undo if undo else action.run) is None:
        raise ToolError(f"The action {name} has no undo.")
    return action.fill(command, arguments)


def _change(ctx: Context, name: str, arguments: RemedyArguments, *, undo: bool) -> Applied:
    setup = load_setup(ctx.tenant)
    action = setup.action(name)
    # A command that exits with an error may have done half its work. So that is a result, and not a ToolError.
    outcome = execute(_command(ctx, name, arguments, undo=undo), action.timeout, setup.folder)
    return Applied(exit_code=outcome.code, said=outcome.said, wait=action.wait, can_undo=action.undo is not None)


def _title(args: Any) -> str:
    return " ".join([args.action, *(f"{name}={value}" for name, value in args.arguments.items())])


def _approval(preview: Any) -> Approval:
    # The person on call may have started the run. A remedy goes stale, so the request expires in hours.
    return Approval(ON_CALL, allow_self=True, preview=preview, remind_after="15m", expires="4h")


# Neither has an effect class: a command honours no key, so after a crash a person says whether it ran.
@tool(title=_title, approval=_approval(_preview_remedy))
def apply_remedy(
    ctx: Context,
    action: Annotated[str, _FIXED],
    arguments: RemedyArguments,
    why: Annotated[str, _FIXED],
    episode: Annotated[int, _FIXED],
) -> Applied:
    """Run a listed action.

    Args:
        episode: Counts the times that the problem has come up, so that next week's remedy is no repeat of today's.
    """
    return _change(ctx, action, arguments, undo=False)


@tool(title=lambda args: f"Undo {_title(args)}", approval=_approval(_preview_undo))
def undo_remedy(
    ctx: Context,
    action: Annotated[str, _FIXED],
    arguments: Annotated[RemedyArguments, _FIXED],
    why: Annotated[str, _FIXED],
    episode: Annotated[int, _FIXED],
) -> Applied:
    """Take back a listed action that did not help."""
    return _change(ctx, action, arguments, undo=True)


@tool(effect=Read())
def check_signal(ctx: Context, action: str, arguments: RemedyArguments, alerts: list[Alert]) -> CheckResult:
    """Whether the problem is gone: by the action's own check, or else by the query that raised the alert."""
    setup = load_setup(ctx.tenant)
    listed = setup.action(action)
    if listed.check:
        outcome = execute(listed.fill(listed.check, arguments), listed.timeout, setup.folder)
        cleared = {0: True, 1: False}.get(outcome.code)
        return CheckResult(cleared=cleared, detail=outcome.said or f"The check exited with {outcome.code}.")
    if setup.prometheus and alerts and all(each.query for each in alerts):
        return _requery(setup.prometheus, alerts)
    return CheckResult(cleared=None, detail="The action has no check, and the sender has not reported a resolve.")


def _requery(prometheus: Prometheus, alerts: list[Alert]) -> CheckResult:
    for alert in alerts:
        if _holds(alert, prometheus.series(alert.query)):
            return CheckResult(cleared=False, detail=f"Still true: {alert.query}")
        # A server that never had the series would call anything cleared.
        if not _holds(alert, prometheus.series(alert.query, alert.since + timedelta(milliseconds=1))):
            return CheckResult(cleared=None, detail=f"This Prometheus does not show that it ever held: {alert.query}")
    return CheckResult(cleared=True, detail=f"No longer true: {alerts[0].query}")


def _holds(alert: Alert, series: list[dict[str, str]]) -> bool:
    return any(all(alert.labels.get(name, value) == value for name, value in each.items()) for each in series)
