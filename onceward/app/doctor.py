"""Tries each part that is configured, and says what to do about those that fail."""

import os
import re
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import urlsplit

from sqlalchemy import delete, false, select, text

from onceward.app import admin
from onceward.app.application import Application
from onceward.app.runtime import open_blobs, sandboxes_of
from onceward.app.settings import setting
from onceward.base.errors import LedgerError, OncewardError
from onceward.base.names import DEFAULT_TENANT
from onceward.base.redaction import explain, redact, scrub
from onceward.base.units import count, spoken
from onceward.definitions.messages import Message, Model, Turn
from onceward.definitions.webhooks import standard_key
from onceward.ledger import migrations, schema
from onceward.ledger.blobs import open_workspace
from onceward.models.base import HostedModel
from onceward.state.decide import ENDED

_LATE = 300
_CLOCKS_APART = 60
_SINKS = ("SENTRY_DSN", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


@dataclass(frozen=True)
class Check:
    verdict: Literal["ok", "warning", "failed"]
    text: str
    fix: str | None = None
    part: str = ""


def failure(error: BaseException | str, part: str = "", otherwise: str = "Check its settings.") -> Check:
    """Make a failed check of an error. The first sentence of an Onceward error is the fault, and the rest the fix."""
    if not isinstance(error, OncewardError | str):
        return Check("failed", explain(error), otherwise, part)
    text, *fix = re.split(r"(?<=[.:])\n|(?<=\.) (?=[A-Z`])", redact(str(error)), maxsplit=1)
    return Check("failed", text, fix[0] if fix else otherwise, part)


def database(app: Application) -> Iterator[Check]:
    ledger = app._ledger.database
    with ledger.write() as connection:
        connection.execute(delete(schema.drafts).where(false()))  # A replica, or a role that can only read, refuses.
        version, apart = migrations.version(connection), abs(ledger.now(connection) - time.time())
        # Unlike synchronous_commit, no transaction can turn this on for itself.
        syncs = ledger.sqlite or connection.scalar(text("SHOW fsync")) == "on"
    yield Check(
        "ok", f"{ledger.url.set(query={}).render_as_string(hide_password=True)} takes writes; schema {version}."
    )
    if version > migrations.HEAD:
        yield Check("warning", f"This code knows only schema {migrations.HEAD}.", "Finish the deploy.")
    if not syncs:
        yield Check("warning", "fsync is off, so a crash can lose an intent and repeat a write.", "Set fsync = on.")
    if apart > _CLOCKS_APART:
        yield Check("warning", f"Its clock is {spoken(apart)} from this machine's.", "Synchronize both clocks.")


def blobs(app: Application) -> Iterator[Check]:
    store = open_blobs(app._services.settings.blobs)  # Not the ledger's store, which needs the database to mark a blob.
    digest = store.put(DEFAULT_TENANT, os.urandom(32))
    try:
        store.get(DEFAULT_TENANT, digest)
        next(iter(store.list(DEFAULT_TENANT)), None)
    finally:
        store.delete(DEFAULT_TENANT, digest)
    yield Check("ok", f"{app._services.settings.blobs} can be written, read, listed and deleted from.")


def engine(app: Application) -> Iterator[Check]:
    services = app._services
    if services.is_local:
        yield Check("ok", "Local, which is for one machine.")
        return
    import inngest

    client = services.client
    if not client.is_production:
        yield Check(
            "warning", "Dev mode checks no signatures.", "Remove INNGEST_DEV wherever others can reach the app."
        )
    elif not client.signing_key:
        yield Check("failed", "There is no signing key, so no step can run.", "Set INNGEST_SIGNING_KEY.")
    try:
        client.send_sync(inngest.Event(name=f"{services.name}/doctor"))  # Nothing listens for it.
    except Exception as error:
        fix = "Check that Inngest is running, and INNGEST_EVENT_KEY and INNGEST_BASE_URL."
        yield Check("failed", f"{client.event_api_origin} took no event: {explain(error)}", fix)
    else:
        yield Check("ok", f"{client.event_api_origin} takes events.")


def runs(app: Application) -> Iterator[Check]:
    found = list(_run_problems(app))
    yield from found or [Check("ok", "None is overdue, stuck, in doubt or paused.")]


def monitoring(_: Application) -> Iterator[Check]:
    """Check that each monitoring endpoint accepts connections. Nothing is sent: a test report could page someone."""
    for name in filter(setting, _SINKS):
        url = urlsplit(setting(name) or "")
        try:
            socket.create_connection((url.hostname, url.port or (80 if url.scheme == "http" else 443)), 5).close()
        except OSError as error:
            fix = f"Check {name}, and that this network may reach it. Behind a proxy this check cannot tell."
            yield Check("warning", f"{url.hostname} cannot be reached: {explain(error)}", fix, name)
        else:
            yield Check("ok", f"{url.hostname} accepts connections.", part=name)


def _run_problems(app: Application) -> Iterator[Check]:
    metrics, runs = app.metrics(), schema.runs.c
    if (late := metrics.oldest_overdue_run_seconds) > _LATE:
        fix = "Run `onceward sweep`, and see that it runs each minute and that the app is served and synced."
        yield Check("warning", f"{count(metrics.overdue_runs, 'run')} overdue, by up to {spoken(late)}.", fix)
    if metrics.stuck_runs:
        fix = "See `onceward runs --status stuck`, mend the cause, and `onceward retry` each."
        yield Check("warning", f"{count(metrics.stuck_runs, 'run')} stuck.", fix)
    if metrics.unknown_outcomes:
        fix = "Look at each target, and answer in the console's inbox or with `onceward resolve`."
        yield Check("warning", f"{count(metrics.unknown_outcomes, 'write')} with an unknown outcome.", fix)
    if (lag := metrics.outbox_lag_seconds) > _LATE:
        yield Check(
            "warning", f"A message has been undelivered for {spoken(lag)}.", "The logs say which receiver refuses it."
        )
    if pauses := admin.standing(app._ledger, None):
        yield Check("warning", f"{count(len(pauses), 'pause')} in force.", "`onceward pauses` tells how to lift each.")
    with app._ledger.database.read() as connection:
        working = set(connection.scalars(select(runs.agent).where(runs.status.not_in(ENDED)).distinct()))
    for name in sorted(working - app._services.runtime.agents.keys()):
        fix = f"Restore it, or add aliases=[{name!r}] to the agent that replaced it."
        yield Check("failed", f"The agent {name!r} has open runs, and is not defined.", fix)


def models(app: Application) -> Iterator[Check]:
    """Ask each hosted model for one word, which is the only proof that its key, name and options work together."""
    found: list[Model] = []
    for agent in (each for each in app.agents.values() if each.driver == "model"):
        try:
            found += app._services.runtime.models_of(agent)
        except OncewardError as error:
            yield failure(error, f"of {agent.name}")
    for model in dict.fromkeys(each for each in found if isinstance(each, HostedModel)):
        try:
            model.reply(Turn(number=0, messages=[Message("Answer with the one word: ready")]))
        except OncewardError as error:
            yield failure(error, model.name, "Check its address and the provider's status.")
        else:
            yield Check("ok", "It answers.", part=model.name)


def connectors(app: Application) -> Iterator[Check]:
    """Check that each connector's grants can be decrypted. No token is sent anywhere, or refreshed."""
    if app._services.runtime.credentials is None:
        return
    store = app.connections._store
    grants = store.grants.listed(None)
    for name, connector in app.connections._in_use().items():
        own = [grant for grant in grants if grant.connector == name and grant.status != "missing"]
        try:
            if registration := getattr(connector, "_app", None):
                registration.client()
            if not app._ledger.database.sqlite:  # Otherwise the key is made when it is first needed.
                store.vault.prepare()
            for grant in own:
                store.open(grant)
        except LedgerError:
            raise
        except OncewardError as error:
            yield failure(error, name)
            continue
        if dead := next((grant for grant in own if grant.status != "connected"), None):
            options = f"--tenant {dead.tenant}" + (f" --as {dead.actor}" if dead.actor else "")
            yield Check(
                "failed", f"It is disconnected: {dead.reason}", f"Run `onceward connect {name} {options}`.", name
            )
        elif own or connector._uses_app_credentials():
            yield Check("ok", f"{count(len(own), 'grant')} in the vault, and all can be opened.", part=name)
        else:
            yield Check("warning", "Nobody has connected it.", f"Run `onceward connect {name}`.", name)


def catalogs(app: Application) -> Iterator[Check]:
    for each in app.refresh_tools():
        if each.error:
            yield failure(each.error, each.source, "Check its command or URL, then run `onceward tools refresh`.")
        else:
            yield Check("ok", f"It lists {count(each.tools, 'tool')}.", part=each.source)


def sandboxes(app: Application) -> Iterator[Check]:
    files = open_workspace(app._ledger.blobs, DEFAULT_TENANT, None)
    ctx = replace(app._outside_a_run(DEFAULT_TENANT, None), _files=files)
    for sandbox, agent in sandboxes_of(list(app.agents.values())).items():
        try:
            result = sandbox._run(ctx, "python", "print('ready')")
        except OncewardError as error:
            yield failure(error, f"of {agent.name}")
            continue
        if result["stdout"].strip() == "ready":
            yield Check("ok", "It runs Python.", part=f"of {agent.name}")
        else:
            said = result.get("note") or result["stderr"][-500:]
            yield Check("failed", f"Python did not run: {said}", "Check its image and limits.", f"of {agent.name}")


def webhooks(app: Application) -> Iterator[Check]:
    for hook in (hook for agent in app.agents.values() for hook in agent.webhooks):
        try:
            for secret in hook.secrets if hook.scheme == "standard" else ():
                standard_key(secret)
        except OncewardError as error:
            yield failure(error, hook.name, f"Correct {hook.variable}.")
            continue
        if hook.secrets:
            yield Check("ok", "It has a secret.", part=hook.name)
        elif not hook.optional:
            yield Check("failed", "It has no secret, so it refuses every delivery.", f"Set {hook.variable}.", hook.name)


Probe = Callable[[Application], Iterable[Check]]

_PROBES: dict[str, Probe] = {
    "database": database,
    "blobs": blobs,
    "engine": engine,
    "runs": runs,
    "monitoring": monitoring,
    "model": models,
    "connector": connectors,
    "catalog": catalogs,
    "sandbox": sandboxes,
    "webhook": webhooks,
}


def examine(app: Application, of_fronts: Mapping[str, Probe]) -> Iterator[Check]:
    """Run every probe. One part's failure hides no other's, and a database that is down is reported once."""
    ledger_is_down = False
    for part, probe in {**_PROBES, **of_fronts}.items():
        try:
            for check in probe(app):
                yield Check(check.verdict, scrub(check.text), scrub(check.fix), f"{part} {check.part}".strip())
        except Exception as error:
            if not (ledger_is_down and isinstance(error, LedgerError) and part != "blobs"):
                yield replace(failure(error), part=part)
            ledger_is_down |= part == "database"
