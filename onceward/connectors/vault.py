"""The vault: credentials, stored with AES-256-GCM and each bound to its row."""

import hmac
import logging
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from onceward.base.errors import ConfigurationError, LedgerError
from onceward.base.redaction import keep_configured, keep_secret
from onceward.base.serialization import decode, encode
from onceward.connectors.connector import Connector, Credential, IssuedCredential
from onceward.ledger.grants import Grant, Grants, LockedGrant, Slot
from onceward.ledger.outbox import Item

VARIABLE = "ONCEWARD_VAULT_KEY"

_FORMAT = b"\x01"
_HEAD, _NONCE = 9, 12
_SHORTEST_KEY = 32
_REFRESH_MARGIN = 300
_SAVE_TIMEOUT = 600

logger = logging.getLogger("onceward")


def new_key() -> str:
    return secrets.token_urlsafe(32)


class _Key:
    def __init__(self, text: str, origin: str) -> None:
        if len(text) < _SHORTEST_KEY:
            raise ConfigurationError(
                f"A key in {origin} has fewer than {_SHORTEST_KEY} characters. Make one with `onceward vault key`."
            )
        keep_configured(text)
        material = text.encode("utf-8", "surrogatepass")
        self.head = _FORMAT + hmac.digest(material, b"onceward vault id", "sha256")[: _HEAD - 1]
        self.cipher = AESGCM(hmac.digest(material, b"onceward vault key", "sha256"))


class Vault:
    """Encrypts with the first key, and decrypts with any. `key_file`, for one machine, follows the variable's keys."""

    def __init__(self, key_file: Path | None) -> None:
        self._key_file = key_file

    def prepare(self) -> None:
        """Find or make the key that seals. Call it before asking for a secret that could not be asked for again."""
        if self._keys():
            return
        if self._key_file is None:
            raise ConfigurationError(
                f"The vault has no key. Make one with `onceward vault key`, and set {VARIABLE} for every worker."
            )
        _make_key_file(self._key_file)

    def seal(self, value: Any, place: Sequence[str]) -> bytes:
        self.prepare()
        key, nonce = self._keys()[0], os.urandom(_NONCE)
        return key.head + nonce + key.cipher.encrypt(nonce, encode(value), key.head + encode(list(place)))

    def open(self, sealed: bytes, place: Sequence[str]) -> Any:
        head, nonce, body = sealed[:_HEAD], sealed[_HEAD : _HEAD + _NONCE], sealed[_HEAD + _NONCE :]
        what = f"The secret of {'/'.join(filter(None, place))}"
        if (key := next((each for each in self._keys() if each.head == head), None)) is None:
            restore = f", or restore {self._key_file}" if self._key_file else ""
            raise ConfigurationError(
                f"{what} was sealed with a key that this process does not have. Add that key to {VARIABLE}{restore}. "
                "Nothing was changed. If the key is lost for good, disconnect and connect again."
            )
        try:
            return decode(key.cipher.decrypt(nonce, body, head + encode(list(place))))
        except (InvalidTag, ValueError):
            raise ConfigurationError(
                f"{what} is damaged, or was copied from another row. Disconnect it, and connect again."
            ) from None

    def is_current(self, sealed: bytes) -> bool:
        return any(sealed.startswith(key.head) for key in self._keys()[:1])

    def _keys(self) -> list[_Key]:
        keys = [_Key(text, VARIABLE) for text in os.environ.get(VARIABLE, "").replace(",", " ").split()]
        if self._key_file:
            try:
                keys.append(_Key(self._key_file.read_text(errors="replace").strip(), str(self._key_file)))
            except FileNotFoundError:
                pass
            except OSError as error:
                raise ConfigurationError(f"{self._key_file} cannot be read: {error.strerror}.") from None
        return keys


def _make_key_file(path: Path) -> None:
    """Create the key file by an atomic link, so that of two processes one wins and both use its key."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # Made with mode 600.
            print(new_key(), file=draft, flush=True)
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, path)
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be made: {error.strerror}. Set {VARIABLE} instead.") from None


class CredentialStore:
    """Reads and writes the encrypted credentials of grants."""

    def __init__(self, grants: Grants, vault: Vault, deliver: Callable[[Sequence[Item]], None]) -> None:
        self.grants = grants
        self.vault = vault
        self._deliver = deliver

    def open(self, grant: Grant) -> Credential:
        """Decrypt a grant, and from now on mask its secrets in what this process records for the tenant."""
        credential = Credential(**self.vault.open(grant.sealed, grant.slot)) if grant.sealed else Credential()
        for secret in filter(None, (credential.token, credential.refresh_token, credential.client_secret)):
            keep_secret(secret, grant.tenant)
        return credential

    def save(
        self,
        connector: Connector,
        slot: Slot,
        issued: IssuedCredential,
        accept: Callable[[LockedGrant], bool],
        by: str | None,
    ) -> None:
        """Commit it, if `accept` agrees under the lock, and wake whoever waits for it.

        The issuer has already retired the token before it, so this outlasts a database that is briefly away.
        """
        sealed = self.vault.seal({name: x for name, x in vars(issued.credential).items() if x is not None}, slot)
        deadline = time.monotonic() + _SAVE_TIMEOUT
        for failures in count():
            try:
                with self.grants.lock(slot) as grant:
                    if not accept(grant):
                        return
                    _fill(grant, connector, issued, sealed)
                    signals = grant.wake_waiters(by)
                break
            except LedgerError as error:
                if time.monotonic() > deadline:
                    raise
                logger.warning("The new token of %s is not saved yet: %s", slot.connector, error)
                time.sleep(min(0.05 * 2 ** min(failures, 10), 5))
        self._deliver(signals)

    def wake_stranded(self, connectors: Mapping[str, Connector]) -> None:
        """Wake the runs that a deploy or a setting has left waiting for a grant which nobody will connect."""
        for slot in self.grants.awaited():
            connector = connectors.get(slot.connector)
            if connector is None or connector.per_actor != bool(slot.actor):
                stranded = True
            else:
                stranded = connector._uses_app_credentials() and self.grants.read(slot)[0].status != "dead"
            if stranded:
                with self.grants.lock(slot) as grant:
                    signals = grant.wake_waiters(None)
                self._deliver(signals)


def _fill(grant: LockedGrant, connector: Connector, issued: IssuedCredential, sealed: bytes) -> None:
    row, now, lifetime = grant.row, grant.now, issued.lifetime
    row.status, row.reason, row.version, row.renewed_at = "connected", None, row.version + 1, now
    row.sealed, row.account = sealed, issued.credential.account
    row.expires_at = row.stale_at = None if lifetime is None else now + lifetime
    if lifetime is not None and (issued.credential.refresh_token or connector.kind == "client_credentials"):
        row.stale_at = now + max(lifetime - _REFRESH_MARGIN, lifetime / 2)
    idle = connector._keep_alive if issued.credential.refresh_token else None
    row.keep_alive_at = None if idle is None else now + idle
    row.release_lease()
