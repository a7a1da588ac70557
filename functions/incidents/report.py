"""The handover: where things stand, why, what was changed, and the timeline."""

from functions.incidents.incident import Incident
from functions.incidents.investigator import Diagnosis

_VERDICTS = {"cause": "Cause", "inconclusive": "Inconclusive", "not_an_incident": "Not an incident"}
_UNDO = {True: " It has an undo.", False: " It cannot be undone.", None: ""}
_NO_MODEL = (
    "By rules alone. With ONCEWARD_MODEL set, a model would follow the runbook, query further, weigh the evidence "
    "against recent changes, name causes that nobody has listed, and follow your messages."
)
_EXAMPLE = "The logs, runbooks and actions are the example's. Write an incidents.toml to use your own."


def report(incident: Incident) -> str:
    episode, finding = incident.episode, incident.episode.finding
    sections = [
        [incident.title, _status_line(incident)],
        [why(finding), finding.next_steps] if finding else [],
        [f"Runbook: {episode.runbook}"] if episode.runbook else [],
        _listed("Look-ups that failed, and so show nothing:", episode.failed_lookups),
        _listed("Changed:", _changes(incident)) or ["Nothing was changed."],
        _listed("Timeline (UTC):", _timeline(incident)),
        [_NO_MODEL if finding and finding.by_rules else "", _EXAMPLE if incident.example else ""],
    ]
    return "\n\n".join(filter(None, ("\n".join(filter(None, lines)) for lines in sections)))


def why(finding: Diagnosis) -> str:
    quotes = [f"  {each.source}: {each.text}" for each in finding.quotes]
    return "\n".join([f"{_VERDICTS[finding.verdict]}: {finding.summary}", *quotes])


def history(incident: Incident) -> list[str]:
    """List what has been run or refused in this episode, for the investigator's brief."""
    episode = incident.episode
    refused = [f"{each} was proposed, and did not run." for each in episode.refused]
    return list(filter(None, [*_changes(incident), *refused, episode.status]))


def _status_line(incident: Incident) -> str:
    episode = incident.episode
    if incident.cleared:
        return "Resolved: no alert is firing."
    if episode.mended:
        return "Mended: the check after the remedy passed."
    if episode.finding and episode.finding.verdict == "not_an_incident":
        return "Nothing to do."
    return f"Needs a person: {len(incident.firing) + incident.unlisted} firing. {episode.status}".strip()


def _changes(incident: Incident) -> list[str]:
    lines = []
    for each in incident.episode.attempts:
        undo = "" if "undo" in each.outcome else _UNDO[each.can_undo]
        lines.append(f"{each.remedy} {each.outcome}.{undo}")
    return lines


def _timeline(incident: Incident) -> list[str]:
    gap = [f"({incident.forgotten} entries left out; `onceward show` has them all)"] if incident.forgotten else []
    return [*incident.timeline[:1], *gap, *incident.timeline[1:]]


def _listed(heading: str, lines: list[str]) -> list[str]:
    return [heading, *(f"  {line}" for line in lines)] if lines else []
