"""What the plan remembers of a problem from turn to turn. All of it is bounded."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel, ValidationError

from connectors.alerts import SENDERS, Alert, AlertNotification
from functions.incidents.investigator import Diagnosis, Remedy
from onceward import redact
from onceward.models import Message

MAX_ALERTS = 200
MAX_EVENTS = 60
MAX_ROUNDS_AN_HOUR = 3


class RemedyAttempt(BaseModel):
    remedy: Remedy
    outcome: str
    wait: str = ""
    can_undo: bool | None = None
    checks: int = 0


class Episode(BaseModel):
    """From when the problem comes up until it is gone."""

    number: int = 1
    status: str = ""
    mended: bool = False
    runbook: str = ""
    failed_lookups: list[str] = []
    finding: Diagnosis | None = None
    attempts: list[RemedyAttempt] = []
    refused: list[Remedy] = []
    said: list[str] = []


class Incident(BaseModel):
    title: str = ""
    alerts: dict[str, Alert] = {}
    unlisted: int = 0
    episode: Episode = Episode()
    steered: bool = False
    """A person has sent a message since the last investigation began."""
    spread: bool = False
    """Another alert has begun to fire since the last investigation began."""
    rounds: int = 0
    recent_rounds: list[datetime] = []
    example: bool = False
    timeline: list[str] = []
    forgotten: int = 0

    @property
    def firing(self) -> list[Alert]:
        return [each for each in self.alerts.values() if each.firing]

    @property
    def cleared(self) -> bool:
        return not self.firing and not self.unlisted

    @property
    def described(self) -> list[Alert]:
        """The few alerts that the look-ups go by: the latest that fire and came with labels."""
        alerts = self.firing or list(self.alerts.values())
        return sorted(alerts, key=lambda each: (not each.labels, -each.since.timestamp()))[:3]

    def record(self, event: str) -> None:
        self.timeline.append(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {' '.join(event.split())[:400]}")
        if len(self.timeline) > MAX_EVENTS:
            del self.timeline[1]
            self.forgotten += 1

    def conclude(self, status: str) -> None:
        """Record why a person must take over."""
        self.episode.status = status
        self.record(status)

    def hear(self, message: Message) -> None:
        if message.actor in SENDERS:
            with suppress(ValidationError):
                self.update(AlertNotification.model_validate_json(message.text))
                return
        said = f"{message.actor or 'Someone'}: {redact(message.text.strip(), 1000)}"
        self.episode.said = [*self.episode.said[-4:], said]
        self.steered = True
        self.record(said)

    def update(self, notice: AlertNotification) -> None:
        over = bool(self.alerts) and (self.cleared or self.episode.mended)
        news = [each for each in notice.alerts if self._is_news(each)]
        began = [x for x in news if x.firing and (over or not (x.id in self.alerts and self.alerts[x.id].firing))]
        ended = [x for x in news if not x.firing and (x.id not in self.alerts or self.alerts[x.id].firing)]
        if began and over:
            self.episode = Episode(number=self.episode.number + 1)
            self.record("The problem is back.")
        if began and (over or not self.title):
            self.title = notice.title
        self.title = self.title or notice.title
        self.alerts |= {each.id: each for each in news}
        self.alerts = dict(sorted(self.alerts.items(), key=lambda each: not each[1].firing)[:MAX_ALERTS])
        self.unlisted = notice.unlisted
        self.spread |= bool(began)
        for word, alerts in (("Firing", began), ("Resolved", ended)):
            if alerts:
                count = f" ({len(alerts)} alerts)" if len(alerts) > 1 else ""
                names = ", ".join(dict.fromkeys(each.name for each in alerts))
                since = f", since {min(each.since for each in alerts):%Y-%m-%d %H:%M:%S}" if alerts is began else ""
                self.record(f"{word}: {names}{count}{since}.")
        if not began and not ended and notice.firing and not self.cleared:
            self.record("Still firing.")

    def _is_news(self, alert: Alert) -> bool:
        known = self.alerts.get(alert.id)
        return known is None or alert.since > known.since or (alert.since == known.since and not alert.firing)

    def may_investigate(self) -> bool:
        """Count a round, if one is allowed. Rounds that alerts trigger are rate-limited, since an alert may flap."""
        now = datetime.now(UTC)
        self.recent_rounds = [each for each in self.recent_rounds if now - each < timedelta(hours=1)]
        if not self.steered:
            if len(self.recent_rounds) >= MAX_ROUNDS_AN_HOUR:
                return False
            self.recent_rounds.append(now)
        return True
