"""The order of work: survey, investigate, propose, apply, check, report.

Any message voids a remedy that has not been sent. So each turn first hears the news, and then decides again.
"""

from collections.abc import Callable

from connectors.alerts import AlertNotification
from functions.incidents.incident import Incident, RemedyAttempt
from functions.incidents.investigator import Diagnosis, Remedy, investigator
from functions.incidents.report import history, report, why
from onceward import ToolError, sleep
from onceward.models import Reply, Result, ToolCall, Turn, call, reply
from steps.incidents.alerts import read_alert
from steps.incidents.remediation import Applied, CheckResult, apply_remedy, check_signal, undo_remedy
from steps.incidents.survey import Brief, Survey, survey

MAX_ATTEMPTS = 2
MAX_CHECKS = 3

Move = tuple[str, ToolCall] | None
"""The next call, with the text that announces it. None means that the report is next."""


def plan(turn: Turn) -> Reply:
    incident = Incident.model_validate(turn.state or {})
    delivered = isinstance(turn.input, dict) and "problem" in turn.input if turn.number == 0 else False
    if delivered:
        incident.update(AlertNotification.model_validate(turn.input))
    result = turn.results[0] if turn.results else None
    # A write's outcome is recorded first, since a new message may open another episode.
    if result and result.tool in (apply_remedy.name, undo_remedy.name):
        _record_change(incident, result)
    episode = incident.episode.number
    for message in turn.heard:
        incident.hear(message)
    move: Move = None
    if turn.number == 0 and not delivered:
        move = "Reading the alert.", call(read_alert, given=turn.input)
    elif result and incident.episode.number == episode:
        move = _AFTER[result.tool](incident, result, bool(turn.heard))
    move = move or _look_again(incident)
    return reply(*move, state=incident) if move else reply(report(incident), state=incident)


def _look_again(incident: Incident) -> Move:
    if not (incident.steered or (incident.spread and not incident.cleared)):
        return None
    allowed, incident.spread = incident.may_investigate(), False
    if not allowed:
        incident.episode.status = "It was investigated three times this hour already. Send a message to look again."
        return None
    incident.steered = False
    return "Gathering evidence.", call(survey, alerts=incident.described)


def _after_reading(incident: Incident, result: Result, heard: bool) -> Move:
    if result.status != "done":
        raise ToolError(result.error or result.text)
    for notice in result.load():
        incident.update(AlertNotification.model_validate(notice))
    return None


def _after_survey(incident: Incident, result: Result, heard: bool) -> Move:
    episode = incident.episode
    if result.status != "done":
        # The run does not fail: a failed run would refuse every later alert of this problem.
        return _stop(incident, f"No evidence could be gathered. {result.error} Send a message to try again.")
    found = Survey.model_validate(result.load())
    brief, incident.example = found.brief, found.example
    episode.failed_lookups = brief.failed_lookups
    episode.runbook = brief.runbook.file + ("" if brief.runbook.exact else " (the nearest)") if brief.runbook else ""
    if found.routine:
        summary = f"This alert is listed as routine. {brief.runbook.text[:700] if brief.runbook else ''}".strip()
        episode.finding = Diagnosis(verdict="not_an_incident", summary=summary)
        return None
    incident.record(f"Gathered evidence from {len(brief.evidence)} sources.")
    return _investigate(incident, brief)


def _investigate(incident: Incident, brief: Brief) -> Move:
    if incident.cleared and not incident.episode.said and incident.episode.finding:
        return None
    incident.rounds += 1
    incident.steered = incident.spread = False
    brief.round, brief.engineer_said, brief.history = incident.rounds, incident.episode.said, history(incident)
    return "Weighing the evidence.", call(investigator, **brief.model_dump(mode="json", exclude_defaults=True))


def _after_investigation(incident: Incident, result: Result, heard: bool) -> Move:
    if result.status == "not_run":
        return _investigate(incident, Brief.model_validate(result.args))
    if result.status != "done":
        incident.episode.finding = None
        return _stop(incident, f"The investigation gave no answer that could be checked. {result.error}")
    finding = incident.episode.finding = Diagnosis.model_validate(result.load())
    incident.episode.status = ""
    incident.record(f"Finding: {finding.verdict.replace('_', ' ')}. {finding.summary}")
    return _propose(incident)


def _propose(incident: Incident) -> Move:
    episode = incident.episode
    if incident.steered or incident.cleared or not episode.finding or not (remedy := episode.finding.remedy):
        return None
    if any(each.remedy == remedy for each in episode.attempts):
        return _stop(incident, f"{remedy} has been run already, and is not run twice.")
    if remedy in episode.refused and not episode.said:
        return _stop(incident, f"{remedy} was not approved. Send a message to have it proposed again.")
    if len(episode.attempts) >= MAX_ATTEMPTS:
        return _stop(incident, f"{MAX_ATTEMPTS} remedies have been tried, which is the limit.")
    incident.spread = False
    incident.record(f"Proposed {remedy}.")
    reason = why(episode.finding)
    return reason, call(apply_remedy, **remedy.model_dump(), why=reason, episode=episode.number)


def _record_change(incident: Incident, result: Result) -> None:
    episode, remedy = incident.episode, Remedy.model_validate(result.args)
    name = f"the undo of {remedy}" if result.tool == undo_remedy.name else str(remedy)
    if result.status == "not_run":
        incident.record(f"Withdrew {name}, which had not run.")
        return
    if result.status not in ("done", "unknown"):
        episode.refused = [*episode.refused[-9:], remedy]
        incident.conclude(f"Did not run {name}. {(result.error or '').removeprefix('Not run. ')}")
        return
    # A person who resolves an unknown outcome may give no result.
    value = result.load() if result.status == "done" else None
    try:
        applied = Applied.model_validate(value)
    except ValueError:
        applied = Applied(exit_code=0, said="", wait="2m", can_undo=None)
    outcome = "may have run" if result.status == "unknown" else "ran"
    outcome += f" and exited with {applied.exit_code}" if applied.exit_code else ""
    if result.tool == apply_remedy.name:
        episode.attempts.append(
            RemedyAttempt(remedy=remedy, outcome=outcome, wait=applied.wait, can_undo=applied.can_undo)
        )
    else:
        episode.attempts[-1].outcome += f"; its undo {outcome}"
        episode.attempts[-1].can_undo = False
    incident.record(f"Approved: {name}. It {outcome}. {result.note or ''} {applied.said}")
    if outcome != "ran":
        episode.status = f"{name} {outcome}, and may have done part of its work."


def _after_remedy(incident: Incident, result: Result, heard: bool) -> Move:
    if result.status == "not_run":
        return _propose(incident)
    return _wait(incident) if result.status == "done" and incident.episode.attempts[-1].outcome == "ran" else None


def _wait(incident: Incident) -> Move:
    if incident.cleared:
        return None
    wait = incident.episode.attempts[-1].wait
    return f"Checking in {wait}.", call(sleep, duration=wait)


def _after_wait(incident: Incident, result: Result, heard: bool) -> Move:
    if incident.cleared:
        return None
    attempt = incident.episode.attempts[-1]
    attempt.checks += not heard  # A message cuts the wait short, and the remedy must have its time.
    return "Checking the signal.", call(check_signal, **attempt.remedy.model_dump(), alerts=incident.described)


def _after_check(incident: Incident, result: Result, heard: bool) -> Move:
    episode, done = incident.episode, result.status == "done"
    signal = CheckResult.model_validate(result.load()) if done else CheckResult(cleared=None, detail=result.error or "")
    if signal.cleared or incident.cleared:
        episode.mended, incident.spread = True, False
        incident.record(f"Checked: the problem is gone. {signal.detail if signal.cleared else ''}")
        return None
    if episode.attempts[-1].checks < MAX_CHECKS and not incident.steered:
        return _wait(incident)
    if signal.cleared is None or incident.steered:
        return _stop(incident, f"Whether {episode.attempts[-1].remedy} helped is not known. {signal.detail}")
    incident.conclude(f"{episode.attempts[-1].remedy} did not help. {signal.detail}")
    return _undo(incident)


def _undo(incident: Incident) -> Move:
    episode = incident.episode
    if incident.cleared or incident.steered or not episode.attempts[-1].can_undo:
        return None
    remedy = episode.attempts[-1].remedy
    incident.record(f"Proposed to undo {remedy}.")
    return episode.status, call(undo_remedy, **remedy.model_dump(), why=episode.status, episode=episode.number)


def _after_undo(incident: Incident, result: Result, heard: bool) -> Move:
    return _undo(incident) if result.status == "not_run" else None


def _stop(incident: Incident, status: str) -> Move:
    incident.conclude(status)
    return None


_AFTER: dict[str, Callable[[Incident, Result, bool], Move]] = {
    read_alert.name: _after_reading,
    survey.name: _after_survey,
    investigator.name: _after_investigation,
    apply_remedy.name: _after_remedy,
    sleep.name: _after_wait,
    check_signal.name: _after_check,
    undo_remedy.name: _after_undo,
}
