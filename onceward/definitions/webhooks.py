"""Incoming webhooks and callbacks, and their signatures."""

import base64
import hashlib
import hmac
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

import standardwebhooks

from onceward.base.errors import ConfigurationError, InvalidInputError, OncewardError, choices
from onceward.base.names import DEFAULT_TENANT, check_name, check_tenant
from onceward.base.redaction import keep_configured, keep_secrets_in
from onceward.base.serialization import parse
from onceward.base.units import Duration, positive_seconds
from onceward.definitions.files import Uploads

Scheme = Literal["standard", "github", "stripe", "sentry", "pagerduty", "bearer"]
Secrets = str | Sequence[str] | None
Occasion = Literal["waiting", "stuck", "ended", "undo_ended"]

TOLERANCE = 300

# The header that holds hex HMAC-SHA256 digests of the bare body, and what comes before each.
_OVER_THE_BODY = {
    "github": ("x-hub-signature-256", "sha256="),
    "sentry": ("sentry-hook-signature", ""),
    "pagerduty": ("x-pagerduty-signature", "v1="),
}
# How long each sender may send a delivery again. GitHub does so only on request: for 3 days, or 7 on Enterprise Server.
# Sentry tries three more times, five minutes apart, and Alertmanager until its group's next flush.
_HOUR = 3600
_RETRY_WINDOWS = {
    "github": 168 * _HOUR,
    "stripe": 72 * _HOUR,
    "pagerduty": 48 * _HOUR,
    "sentry": _HOUR,
    "bearer": _HOUR,
}
_ID_HEADERS = {
    "github": "x-github-delivery",
    "pagerduty": "x-webhook-id",
    "sentry": "request-id",
    "bearer": "webhook-id",
}


@dataclass(frozen=True)
class Delivery:
    """A webhook whose signature has been checked, or an Inngest event."""

    id: str
    """The same for a redelivery."""
    json: Any
    headers: Mapping[str, str] = field(default_factory=dict)
    """By lower-case name. No scheme signs them, so trust them less than the body."""


@dataclass(frozen=True)
class Start:
    """Start a run, unless `key` has started one. Then send it `or_steer`, if given. Default key: the delivery's id."""

    input: Any
    _: KW_ONLY
    key: str | None = None
    or_steer: str | None = None
    once: str | None = None
    """A deduplication key: a run acts on only one delivery that has it. Default: the delivery's id."""
    actor: str | None = None
    tenant: str | None = None
    files: Uploads | None = None
    """As for `app.start`. They go with `or_steer`, if that is sent instead."""


@dataclass(frozen=True)
class Steer:
    """Send a message to the run that `key` started. If there is none, nothing happens."""

    key: str
    text: str
    _: KW_ONLY
    once: str | None = None
    """As for `Start`."""
    actor: str | None = None
    tenant: str | None = None
    files: Uploads | None = None


@dataclass(frozen=True)
class Signal:
    """Send a signal to the run that `key` started. If there is none yet, the delivery is refused, to be sent again."""

    key: str
    name: str
    value: Any = None
    _: KW_ONLY
    once: str | None = None
    """As for `Start`."""
    actor: str | None = None
    tenant: str | None = None


Action = Start | Steer | Signal
Handler = Callable[[Delivery], Action | Sequence[Action] | None]
"""Says what a delivery means. None ignores it. It may run again for a redelivery, so it must not write."""


@dataclass(frozen=True)
class Webhook:
    """Served at `POST /hooks/NAME`. Without `handle`, each delivery starts a run with its body as the input."""

    name: str
    _: KW_ONLY
    scheme: Scheme = "standard"
    handle: Handler | None = None
    secret: Secrets = field(default=None, repr=False)
    """One, or several while rotating. Default: `ONCEWARD_WEBHOOK_<NAME>_SECRET`, with commas between several."""
    tenant: str = DEFAULT_TENANT
    optional: bool = False
    """Without a secret it is unused, rather than a fault to warn of."""
    retry_window: Duration | None = None
    """For how long the same body is a redelivery, where no id is signed. Default: as long as the sender retries."""

    def __post_init__(self) -> None:
        check_name("a webhook", self.name)
        check_tenant(self.tenant)
        if self.scheme not in get_args(Scheme):
            remedy = choices(str(self.scheme), get_args(Scheme))
            raise ConfigurationError(f"Webhook {self.name!r} has the scheme {self.scheme!r}. {remedy}")
        if self.retry_window is not None:
            positive_seconds(self.retry_window, f"The retry_window of webhook {self.name!r}")
        if self.handle is not None and not callable(self.handle):
            raise ConfigurationError(f"Webhook {self.name!r} needs handle= to be a function of the delivery.")
        keep_configured(*self.secrets)

    @property
    def variable(self) -> str:
        return f"ONCEWARD_WEBHOOK_{self.name.upper().replace('-', '_')}_SECRET"

    @property
    def secrets(self) -> list[str]:
        return _secrets(self.secret, self.variable)


@dataclass(frozen=True)
class Callback:
    """Posts a Standard Webhooks message to `url` when a run waits for someone, is stuck or ends, or an undo ends."""

    url: str
    _: KW_ONLY
    secret: Secrets = field(default=None, repr=False)
    """`whsec_` and base64; several while rotating. Default: `ONCEWARD_CALLBACK_SECRET`."""
    on: Collection[Occasion] = get_args(Occasion)
    tenant: str | None = None
    """Only this tenant's runs. Default: every tenant's."""
    agents: Collection[str] = ()
    """Only these agents' runs. Default: every agent's."""
    name: str = "default"
    """Tells callbacks apart, and lets undelivered messages follow a change of `url`."""

    def __post_init__(self) -> None:
        check_name("a callback", self.name)
        try:
            parts = urlsplit(self.url)
            valid = parts.scheme in ("http", "https") and bool(parts.hostname)
        except (ValueError, AttributeError):
            valid = False
        if not valid:
            raise ConfigurationError(f"Callback {self.name!r} needs an http or https URL.")
        for name in ("on", "agents"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        for occasion in set(self.on) - set(get_args(Occasion)):
            raise ConfigurationError(f"A callback cannot be on {occasion!r}. {choices(occasion, get_args(Occasion))}")
        keep_configured(*self.secrets)
        keep_secrets_in(self.url)

    @property
    def secrets(self) -> list[str]:
        return _secrets(self.secret, "ONCEWARD_CALLBACK_SECRET")


def _secrets(given: Secrets, variable: str) -> list[str]:
    listed = os.environ.get(variable, "").split(",") if given is None else [given] if isinstance(given, str) else given
    return [each.strip() for each in listed if each and each.strip()]


@dataclass(frozen=True)
class Identity:
    """What tells a delivery from others, and how far that can be trusted."""

    id: str
    """What the signature covers: the sender's id, or else the body's digest."""
    window: float
    """For how many seconds the same `id` is a redelivery."""
    keys: tuple[str, ...]
    """The ids in headers that no signature covers."""
    keys_trusted: bool
    """Whether a new key makes a new delivery. True where whoever can replay a request could forge one anyway."""


class BadSignatureError(OncewardError):
    """The request is not signed, wrongly signed, or too old."""


def verify(scheme: Scheme, secrets: Sequence[str], headers: Mapping[str, str], body: bytes, now: float) -> Identity:
    """Check a delivery's signature against any of `secrets`. `headers` has lower-case names."""
    signed_id = _signed_id(scheme, secrets, headers, body, now)
    names = ("idempotency-key", _ID_HEADERS.get(scheme, ""))
    keys = tuple(f"{name}: {value}" for name in names if (value := headers.get(name, "").strip()))
    if signed_id:
        return Identity(signed_id, math.inf, keys, keys_trusted=False)
    return Identity(hashlib.sha256(body).hexdigest(), _RETRY_WINDOWS[scheme], keys, keys_trusted=scheme == "bearer")


def _signed_id(
    scheme: Scheme, secrets: Sequence[str], headers: Mapping[str, str], body: bytes, now: float
) -> str | None:
    if scheme == "standard":
        return _verify_standard(secrets, headers, body)
    if scheme == "stripe":
        given = [part.strip() for part in _header(headers, "stripe-signature").split(",")]
        stamp = next((part[2:] for part in given if part.startswith("t=")), "")
        _match(given, [f"v1={_hex(secret, f'{stamp}.'.encode() + body)}" for secret in secrets])
        _check_age(stamp, now)
        return _stripe_event(body)
    if scheme == "bearer":
        kind, _, token = _header(headers, "authorization").partition(" ")
        _match([token.strip()] if kind.lower() == "bearer" else [], secrets)
    else:
        name, prefix = _OVER_THE_BODY[scheme]
        _match([part.strip() for part in _header(headers, name).split(",")], [prefix + _hex(x, body) for x in secrets])
    return None


def _verify_standard(secrets: Sequence[str], headers: Mapping[str, str], body: bytes) -> str:
    """Verify a Standard Webhooks message, and return its id. Svix sends the same headers under its own name."""
    parts = ("id", "timestamp", "signature")
    signed = {f"webhook-{part}": _header(headers, f"webhook-{part}", f"svix-{part}") for part in parts}
    cause = "No secret is set"
    for secret in secrets:
        try:
            standardwebhooks.Webhook(standard_key(secret)).verify(body, signed, json_parse=False)
        except standardwebhooks.WebhookVerificationError as error:
            cause = str(error)
        else:
            return signed["webhook-id"]
    raise BadSignatureError(f"{cause}. Check the secret, the sender's clock, and that the body arrives unchanged.")


def sign(secrets: Iterable[str], message_id: str, stamp: str, body: bytes) -> str:
    """The Standard Webhooks signature header."""
    at = datetime.fromtimestamp(int(stamp), UTC)
    return " ".join(standardwebhooks.Webhook(standard_key(each)).sign(message_id, at, body) for each in secrets)


def standard_key(secret: str) -> bytes:
    """Decode a secret more strictly than the library, which skips what is not base64 and takes any length."""
    text = secret.removeprefix("whsec_").rstrip("=")
    try:
        if len(key := base64.b64decode(text + "=" * (-len(text) % 4), validate=True)) >= 16:
            return key
    except ValueError:
        pass
    raise ConfigurationError(
        "A Standard Webhooks secret is whsec_ and at least 16 bytes in base64. "
        "Make one with: echo whsec_$(openssl rand -base64 32)"
    )


def _header(headers: Mapping[str, str], *names: str) -> str:
    if not (value := next(filter(None, map(headers.get, names)), None)):
        raise BadSignatureError(f"The {names[0]} header is missing.")
    return value


def _hex(secret: str, signed: bytes) -> str:
    return hmac.digest(secret.encode(), signed, "sha256").hex()


def _match(given: Sequence[str], expected: Sequence[str]) -> None:
    if not any(hmac.compare_digest(each.encode(), right.encode()) for each in given[:20] for right in expected):
        raise BadSignatureError("The signature does not match. Check the secret, and that the body arrives unchanged.")


def _check_age(stamp: str, now: float) -> None:
    if not re.fullmatch("[0-9]{1,12}", stamp) or abs(now - int(stamp)) > TOLERANCE:
        raise BadSignatureError(f"The signature's time is more than {TOLERANCE} seconds from this server's.")


def _stripe_event(body: bytes) -> str | None:
    """Return the event's id, since Stripe's redelivery of one event can differ in its body."""
    try:
        found = parse(body.decode())["id"]
    except (InvalidInputError, UnicodeError, LookupError, TypeError):
        return None
    return found if isinstance(found, str) else None
