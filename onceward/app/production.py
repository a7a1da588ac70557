"""Refuses production settings that could lose a run, or let an unauthenticated caller advance one."""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from onceward.app.settings import Settings, setting, switch
from onceward.base.errors import ConfigurationError

if TYPE_CHECKING:
    import inngest


_SHORTEST_SIGNING_KEY = 16  # In bytes.
_FALLBACK = "INNGEST_SIGNING_KEY_FALLBACK"


def on_lambda() -> bool:
    return setting("AWS_LAMBDA_FUNCTION_NAME") is not None


def in_production() -> bool:
    return switch("ONCEWARD_PRODUCTION", on_lambda())


def check_production(settings: Settings, client: "inngest.Inngest | None", *, local: bool, dev: bool) -> None:
    """Refuse settings that are unsafe in production. Every fault is named at once, since each try costs a deploy."""
    if not in_production():
        return
    if faults := [*_engine_faults(client, local, dev), *_storage_faults(settings)]:
        raise ConfigurationError("\n- ".join(["Production cannot start like this:", *faults]))


def check_signing_keys(client: "inngest.Inngest") -> None:
    """Refuse an empty signing key, in production or not. The SDK would accept it, and anyone could then sign."""
    if not client.is_production:
        return
    if not key_material(client.signing_key):
        raise ConfigurationError("Set INNGEST_SIGNING_KEY, or INNGEST_DEV=1 for a local Inngest dev server.")
    if client.signing_key_fallback is not None and not key_material(client.signing_key_fallback):
        raise ConfigurationError(f"{_FALLBACK} holds no key, so anyone could sign a request. Remove the variable.")


def _engine_faults(client: "inngest.Inngest | None", local: bool, dev: bool) -> Iterator[str]:
    if local:
        yield (
            "The engine is the local one, which is for one machine. "
            "Set INNGEST_SIGNING_KEY and INNGEST_EVENT_KEY, and INNGEST_BASE_URL for a server of your own."
        )
        return
    if client is not None and not client.is_production:
        yield "Your Inngest client is in dev mode, which checks no signatures. Give it is_production=True."
    if client is None and dev:
        yield "INNGEST_DEV turns signature checks off. Remove it."
    signing_key = client.signing_key if client else os.environ.get("INNGEST_SIGNING_KEY")
    fallback = client.signing_key_fallback if client else os.environ.get(_FALLBACK)
    if not signing_key:
        yield "There is no signing key. Set INNGEST_SIGNING_KEY."
    for name, key in {"INNGEST_SIGNING_KEY": signing_key or None, _FALLBACK: fallback}.items():
        if key is not None and not re.fullmatch(f"(?:[0-9a-fA-F]{{2}}){{{_SHORTEST_SIGNING_KEY},}}", key_material(key)):
            yield f"{name} is not a signing key: {2 * _SHORTEST_SIGNING_KEY} or more hex digits, after any prefix."
    if not (client.event_key if client else setting("INNGEST_EVENT_KEY")):
        yield "There is no event key. Set INNGEST_EVENT_KEY."


def _storage_faults(settings: Settings) -> Iterator[str]:
    if settings.database_url.lower().startswith("sqlite"):
        yield "The ledger is on SQLite, which is for one machine. Set ONCEWARD_DATABASE_URL to a Postgres database."
    if on_lambda() and "://" not in settings.blobs:
        yield "Blobs are in a folder, which Lambda does not keep. Set ONCEWARD_BLOBS to s3://BUCKET/PREFIX."
    if not (setting("ONCEWARD_VAULT_KEY") or "").strip(", "):
        yield "There is no vault key. Set ONCEWARD_VAULT_KEY to what `onceward vault key` prints."


def key_material(key: str | None) -> str:
    """A signing key without its `signkey-ENV-` prefix."""
    return re.sub(r"^signkey-\w+-", "", key or "") if (key or "").strip() else ""
