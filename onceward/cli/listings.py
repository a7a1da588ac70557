"""Commands that list, search and total across runs."""

import sys
from functools import partial
from typing import Annotated, Any

import typer

from onceward import InvalidInputError
from onceward.app.effects import effects_as_csv
from onceward.app.filters import ApprovalFilter, EffectFilter, RunFilter, UsageFilter
from onceward.app.listings import Slice
from onceward.app.views import EffectView, ListedRun, UsageTotal
from onceward.base.names import DEFAULT_TENANT
from onceward.base.serialization import clip
from onceward.base.units import count, spoken
from onceward.cli.command import As, Json, Tenant, login_name, open_app
from onceward.cli.filters import filtered_by, is_filtered, read_pages
from onceward.cli.output import Screen, local_time
from onceward.cli.prompts import show_request
from onceward.cli.status import show_how_to_answer, show_pauses, status_words

Limit = Annotated[int, typer.Option("--limit", metavar="N", min=1, help="How many.")]
Before = Annotated[str | None, typer.Option("--before", metavar="ID", help="Only those older, or cheaper, than it.")]
After = Annotated[str | None, typer.Option("--after", metavar="ID", help="Only those newer, or dearer, than it.")]

_LONGEST_TITLE = 60


@filtered_by(RunFilter)
def runs(
    limit: Limit = 50,
    before: Before = None,
    after: After = None,
    tenant: Tenant = DEFAULT_TENANT,
    json: Json = False,
    **filters: Any,
) -> None:
    """List and search runs, newest first."""
    screen = Screen(json)
    with open_app() as app:
        listings = app._listings(tenant, None)

        def read(limit: int, before: str | None = None, after: str | None = None) -> list[ListedRun]:
            return listings.runs(filters, Slice(limit, before=before, after=after)).items

        found, more = read_pages(read, limit, before, after, descending=filters["sort"] != "oldest")
        paused = [each for each in app.pauses(tenant=tenant) if each.run is None]
    screen.json([each.model_dump() for each in found])
    nothing = "No runs match." if is_filtered(filters) or before or after else "No runs yet."
    screen.value([_run_row(each) for each in found] or nothing)
    _show_more(screen, more, filters)
    show_pauses(screen, paused)


def _run_row(run: ListedRun) -> dict[str, str]:
    return {
        "id": run.id,
        "agent": run.agent,
        "status": ", ".join([status_words(run), *run.troubles]),
        "started": local_time(run.created_at)[:-3],
        "key": run.key or "",
        "title": clip(run.title, _LONGEST_TITLE),
    }


@filtered_by(ApprovalFilter)
def approvals(
    limit: Annotated[int | None, typer.Option("--limit", metavar="N", min=1, help="How many. Default: all.")] = None,
    before: Before = None,
    after: After = None,
    actor: As = None,
    tenant: Tenant = DEFAULT_TENANT,
    json: Json = False,
    **filters: Any,
) -> None:
    """List and search the open requests for approval, oldest first."""
    screen = Screen(json)
    with open_app() as app:
        read = partial(app.approvals, tenant=tenant, **filters)
        found, more = read_pages(read, limit, before, after, descending=filters["sort"] == "newest")
        if json:
            screen.json([request.describe() for request in found])
        elif found:
            screen.say(f"{count(len(found), 'request')} for approval", "bold")
            for request in found:
                show_request(screen, request)
            show_how_to_answer(screen, found, actor or login_name())
            _show_more(screen, more, filters)
        else:
            screen.say("No request matches." if is_filtered(filters) else "Nothing waits for approval.")


@filtered_by(EffectFilter)
def effects(
    limit: Limit = 50,
    before: Before = None,
    after: After = None,
    csv: Annotated[bool, typer.Option("--csv", help="All that fit, as CSV that is safe in a spreadsheet.")] = False,
    tenant: Tenant = DEFAULT_TENANT,
    json: Json = False,
    **filters: Any,
) -> None:
    """List and search the writes of all runs, newest first."""
    if csv and (json or before or after):
        raise InvalidInputError("--csv prints every write that fits. Leave out --json, --before and --after.")
    screen, out = Screen(json), sys.stdout  # Taken before the app points `sys.stdout` elsewhere.
    with open_app() as app:
        if csv:
            lines = effects_as_csv(app._listings(tenant, None).every_effect(filters))
            out.buffer.writelines(line.encode() for line in lines)
            out.buffer.flush()
            return
        read = partial(app.effects, tenant=tenant, **filters)
        found, more = read_pages(read, limit, before, after, descending=filters["sort"] != "oldest")
    screen.json([each.model_dump() for each in found])
    nothing = "No writes match." if is_filtered(filters) or before or after else "No writes yet."
    screen.value([_effect_row(each) for each in found] or nothing)
    _show_more(screen, more, filters)


def _effect_row(effect: EffectView) -> dict[str, str]:
    undo = f", undo {effect.undo.outcome}" if effect.undo and effect.outcome != "undone" else ""
    return {
        "id": effect.id,
        "at": local_time(effect.at)[:-3],
        "write": clip(effect.title, _LONGEST_TITLE),
        "asked by": effect.asked_by or "",
        "approved by": ", ".join(effect.approved_by),
        "outcome": (effect.outcome + undo).replace("_", " "),
    }


@filtered_by(UsageFilter)
def usage(
    tenant: Annotated[str | None, typer.Option("--tenant", metavar="NAME", help="Default: all of them.")] = None,
    json: Json = False,
    **filters: Any,
) -> None:
    """Total runs, tokens, dollars and waits for approval, by day, agent and tenant."""
    screen = Screen(json)
    with open_app() as app:
        report = app.usage(tenant=tenant, **filters)
    screen.json(report.model_dump())
    screen.say(f"From {report.since} to {report.until}, in UTC.", "bold")
    if not report.by_day:
        screen.say("Nothing was used.")
        return
    for name, totals in (("day", report.by_day), ("agent", report.by_agent), ("tenant", report.by_tenant)):
        screen.say()
        screen.value([{name: each.name} | _usage_row(each) for each in totals])
    if report.total.unpriced:
        screen.heading(f"+ leaves out {count(report.total.unpriced, 'model call')} whose price is unknown.", "dim")


def _usage_row(total: UsageTotal) -> dict[str, str]:
    return {
        "runs": f"{total.runs:,}",
        "tokens": f"{total.tokens:,}",
        "dollars": f"{total.dollars:,.4f}" + "+" * bool(total.unpriced),
        "decisions": f"{total.decisions:,}",
        "mean wait": "" if total.mean_wait is None else spoken(total.mean_wait),
        "longest": "" if total.longest_wait is None else spoken(total.longest_wait),
    }


def _show_more(screen: Screen, option: str | None, filters: dict[str, Any]) -> None:
    if option:
        by_age = filters["sort"] in (None, "newest", "oldest")
        which = ("older ones" if option.startswith("--before") else "newer ones") if by_age else "more"
        screen.heading(f"For {which}, add {option}", "dim")
