"""Alerts from Alertmanager, Grafana, Sentry and PagerDuty, parsed into one form.

A payload that is not about an alert, such as a ping or a comment, gives no notification.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import parse_qs

from pydantic import BaseModel, ConfigDict, field_validator

from onceward import InvalidInputError, redact

MAX_ALERTS = 50
MAX_DESCRIBED = 3
MAX_LABELS = 20

_SENTRY_STATES = {"created": True, "unresolved": True, "resolved": False, "archived": False, "ignored": False}
_SENTRY_ACTIVITIES = {
    **dict.fromkeys(("status_unresolved", "status_regression", "status_escalating"), "unresolved"),
    **dict.fromkeys(("status_resolved", "status_resolved_by_age"), "resolved"),
    **dict.fromkeys(("status_resolved_in_commit", "status_resolved_in_release"), "resolved"),
    "status_ignored": "archived",
}
_SENTRY_METRIC_STATES = {"critical": True, "warning": True, "resolved": False}
_PAGERDUTY_STATES = {"incident.triggered": True, "incident.reopened": True, "incident.resolved": False}


class Alert(BaseModel):
    id: str
    name: str
    firing: bool
    since: datetime
    """Orders the updates of one alert, since deliveries can arrive out of order."""
    summary: str = ""
    labels: dict[str, str] = {}
    query: str = ""
    """The PromQL that raised it."""
    runbook_url: str = ""

    @field_validator("since")
    @classmethod
    def _in_utc(cls, moment: datetime) -> datetime:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


class AlertNotification(BaseModel):
    model_config = ConfigDict(extra="forbid")

    title: str
    problem: str
    """The grouping key: the same for every notification about this problem."""
    news: str = ""
    """The deduplication key: the same for notifications with no change."""
    alerts: list[Alert]
    unlisted: int = 0
    """How many more alerts fire than are listed."""

    @property
    def firing(self) -> bool:
        return self.unlisted > 0 or any(each.firing for each in self.alerts)


def parse_notifications(payload: Any, sender: str | None = None) -> list[AlertNotification]:
    """Parse a webhook's payload. Without `sender`, the sender is inferred from the payload's shape."""
    sender = sender or _sender_of(payload)
    try:
        return SENDERS[sender](payload)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise InvalidInputError(f"This is not a webhook payload of {sender}: {cause}.") from None


def _sender_of(payload: Any) -> str:
    marks = {"orgId": "grafana", "alerts": "alertmanager", "event": "pagerduty", "action": "sentry"}
    for field, sender in marks.items():
        if isinstance(payload, dict) and field in payload:
            return sender
    raise InvalidInputError(f"This is not a webhook payload of any of {', '.join(SENDERS)}.")


def _grouped(sender: str, payload: Any) -> list[AlertNotification]:
    """A group is one problem. A route with no `group_by` lumps everything together, so that is split by name."""
    groups = defaultdict(list)
    for each in payload["alerts"]:
        groups["" if payload.get("groupLabels") else str(each["labels"].get("alertname"))].append(each)
    notifications = []
    for name, members in groups.items():
        members.sort(key=lambda each: (each["status"] != "firing", _identity(each)))
        firing = sum(each["status"] == "firing" for each in members)
        # As many resolved alerts are kept as firing ones, so that a large group can still be seen to shrink.
        kept = members[:firing][:MAX_ALERTS] + members[firing:][:MAX_ALERTS]
        alerts = [_member(each, described=index < MAX_DESCRIBED) for index, each in enumerate(kept)]
        cut = int(payload.get("truncatedAlerts") or 0) if payload.get("status") == "firing" else 0
        notifications.append(
            AlertNotification(
                title=_title(alerts[0]),
                problem=f"{sender}:{_digest([payload.get('orgId'), payload['groupKey'], name])}",
                news=_digest([cut > 0, *([_identity(x), x["status"], x["startsAt"]] for x in members)]),
                alerts=alerts,
                unlisted=max(firing - MAX_ALERTS, 0) + cut,
            )
        )
    return notifications


def _identity(member: Any) -> str:
    return str(member.get("fingerprint") or _digest(member["labels"]))[:64]


def _member(member: Any, *, described: bool) -> Alert:
    alert = Alert(
        id=_identity(member),
        name=_text(member["labels"].get("alertname") or "Unnamed alert", 120),
        firing={"firing": True, "resolved": False}[member["status"]],
        since=member["startsAt"],
    )
    if described:
        notes = member.get("annotations") or {}
        said = dict.fromkeys(str(notes[key]) for key in ("summary", "description", "message") if notes.get(key))
        alert.summary = _text(" ".join(said), 500)
        alert.labels = _labels(member["labels"])
        alert.runbook_url = _text(notes.get("runbook_url"), 300)
        query = parse_qs(str(member.get("generatorURL") or "").partition("?")[2]).get("g0.expr", [""])[0]
        alert.query = redact(query, 4000) if len(query) <= 2000 else ""
    return alert


def _sentry(payload: Any) -> list[AlertNotification]:
    action, data = payload["action"], payload["data"]
    if "metric_alert" in data:
        return [_sentry_metric(action, data)]
    if "activity" in data:
        action = _SENTRY_ACTIVITIES.get(data["activity"]["type"], action)
    if "issue" in data and (action in _SENTRY_STATES or action == "triggered"):
        said = data["issue"]
        issue, since, labels = said["id"], said["lastSeen"], {"service": (said.get("project") or {}).get("slug")}
        if action == "triggered":  # Other activity, such as Seer's, says no more than one of the issue's events.
            firing, news = said["status"] == "unresolved", [since[:13]]
        else:
            firing, news = _SENTRY_STATES[action], [action, since]
    elif action == "triggered":
        said = data["event"]
        issue = said.get("issue_id") or re.findall(r"/issues/(\d+)", said["issue_url"])[0]
        # Every error is an event of its own. That the issue goes on is news once an hour.
        firing, since, labels, news = True, said["datetime"], dict(said.get("tags") or ()), [said["datetime"][:13]]
    else:
        return []
    summary = _text(said.get("culprit"), 300)
    alert = Alert(id=str(issue), name=_text(said["title"], 200), firing=firing, since=since, summary=summary)
    alert.labels = _labels(labels)
    return [AlertNotification(title=_title(alert), problem=f"sentry:{issue}", news=_digest(news), alerts=[alert])]


def _sentry_metric(action: str, data: Any) -> AlertNotification:
    """A rule is one problem, however often its threshold is crossed."""
    incident = data["metric_alert"]
    rule, firing = incident["alert_rule"], _SENTRY_METRIC_STATES[action]
    alert = Alert(id=str(rule["id"]), name=_text(rule["name"], 200), firing=firing, since=incident["date_started"])
    alert.summary = _text(data.get("description_text"), 300)
    service = next(iter(incident.get("projects") or ()), None)
    alert.labels = _labels({"service": service, "environment": rule.get("environment"), "severity": firing and action})
    news = _digest([incident["id"], action])
    return AlertNotification(title=_title(alert), problem=f"sentry:metric:{alert.id}", news=news, alerts=[alert])


def _pagerduty(payload: Any) -> list[AlertNotification]:
    event = payload["event"]
    if (firing := _PAGERDUTY_STATES.get(event["event_type"])) is None:
        return []
    said = event["data"]
    alert = Alert(id=said["id"], name=_text(said["title"], 200), firing=firing, since=event["occurred_at"])
    alert.labels = _labels({"service": (said.get("service") or {}).get("summary"), "urgency": said.get("urgency")})
    return [AlertNotification(title=alert.name, problem=f"pagerduty:{alert.id}", news=event["id"], alerts=[alert])]


def _title(alert: Alert) -> str:
    return f"{alert.name}: {alert.summary}"[:300] if alert.summary else alert.name


def _labels(given: Mapping[str, Any]) -> dict[str, str]:
    # A value is masked together with its name, which is what gives a credential away.
    pairs = (_text(f"{name}={value}", 300).partition("=") for name, value in given.items() if value)
    return {name: value for name, _, value in list(pairs)[:MAX_LABELS]}


def _text(value: Any, limit: int) -> str:
    return redact(" ".join(str(value or "")[: 4 * limit].split()), limit)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


SENDERS: dict[str, Callable[[Any], list[AlertNotification]]] = {
    "alertmanager": partial(_grouped, "alertmanager"),
    "grafana": partial(_grouped, "grafana"),
    "sentry": _sentry,
    "pagerduty": _pagerduty,
}
