"""Masks secrets: in data only those that the process holds, and in an exception's text also what looks like one."""

import base64
import os
import re
import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from typing import Any
from urllib.parse import quote, unquote

from onceward.base.serialization import as_json, clip

_MASK = "[redacted]"
_SECRET_NAME = r"(?:token|secret|passw(?:or)?d|(?:api|access|private|signing|event|vault)[_-]?key|credentials?)"
_HEADER_NAME = r"(?:authorization|cookie)"
_QUOTE = r"""\\?["']"""
# Each pattern keeps its first group and masks the rest.
_LABELLED = [
    re.compile(r"(://[^/\s:@]{0,200}:)[^/\s]+(?=@)"),
    re.compile(r"(://)[^/\s:@]{16,}(?=@)"),
    re.compile(r"(?i)([?&](?:[\w-]{0,30}[_-])?(?:key|sig|signature|code|auth)=)[^\s&\"']+"),
    re.compile(rf"(?i)((?:{_SECRET_NAME}|{_HEADER_NAME})(?:{_QUOTE}\s*[=:,]|\s*[=:])\s*b?{_QUOTE})[^\"']+"),
    re.compile(rf"(?i)({_HEADER_NAME}\s*[=:]\s*)(?!b?{_QUOTE})[^\s\"'][^\r\n\"']*"),
    re.compile(rf"(?i)({_SECRET_NAME}\s*[=:]\s*)(?!b?{_QUOTE})[^\s\"'&,;\\]+"),
    re.compile(r"(?i)(\b(?:bearer|basic)\s+)(?=[a-z]*(?:[\d_=+/]|[.-]\w)|[a-z]{16})[\w.~+/=-]{8,}"),
]
_HANDLED_KEPT = 2000

_configured: set[str] = set()

ISSUED = re.compile(
    r"\b(?:onceward_(?=[\w-]{43})|sk-|[sr]k_(?:live|test)_|xox[a-z][.-]|gh[opsur]_|github_pat_|glpat-|signkey-|whsec_"
    r"|AKIA|eyJ)[\w.+/=-]{10,}"
)
"""The prefixes by which issuers mark their keys."""

_URL = re.compile(r"(?i)\b[a-z][a-z0-9+.-]{0,30}://(?:([^\s/?#]*)@)?[^\s/?#\"']*([^\s\"']*)")
_WORD = r"(?:[A-Z]?[a-z]{3,})"
_WORDS_AND_A_NUMBER = re.compile(rf"{_WORD}*+\d{{0,4}}{_WORD}*+")
_ORDINARY = re.compile(r"(?s).{0,7}|[A-Z]?[a-z]{1,15}|[A-Z]{1,16}|\d{1,12}|[A-Z]?[a-z _-]{1,12}")


def is_ordinary(secret: str) -> bool:
    """Whether a secret is a plain word or number, which data may contain by coincidence."""
    return _ORDINARY.fullmatch(secret) is not None


def is_generated(text: str) -> bool:
    """Whether the text looks like a generated key. Names, numbers, short ids and UUIDs do not count."""
    return bool(ISSUED.match(text)) or any(map(_is_random, re.findall(r"[A-Za-z0-9]{6,}", text)))


def _is_random(run: str) -> bool:
    if run.isdigit() or _WORDS_AND_A_NUMBER.fullmatch(run):
        return False
    if re.fullmatch("[0-9a-f]+|[0-9A-F]+", run):
        return len(run) >= 20
    if run.isalpha():
        return len(run) >= 16 and len(re.findall("[a-z][A-Z](?![a-z]{3})", run)) >= 3
    if run.isupper():
        return len(run) >= 16
    return len(run) >= 12 or len(re.findall(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])", run)) >= 4


def keys_in(setting: str) -> Iterator[str]:
    """The generated keys in a value that may or may not be a secret, such as `--token=…`. No path or host is one."""
    for word in re.findall(r"[^\s\"',;=]+=*(?![^\s\"',;])|[^\s\"',;=]+", _URL.sub(" ", setting)):
        if is_generated(word) and not _is_path(word):
            yield word
    for _, rest in _URL.findall(setting):
        yield from (form for part in re.split("[/?&=#;]", rest) if is_generated(part) for form in (part, unquote(part)))


def logins_in(setting: str) -> Iterator[str]:
    """Yield the passwords and tokens in the URLs of a value, in each form in which they are sent."""
    for login, rest in _URL.findall(setting):
        user, _, password = login.partition(":")
        for each in re.findall(r"[?&](?:ssl)?password=([^&#]+)", rest):
            yield from (f"password={each}", each, unquote(each))
        if password:
            yield from (f"//{login}@", base64.b64encode(unquote(login).encode(errors="replace")).decode())
            if password not in (user, rest.partition("?")[0].strip("/")):  # As the user or the database is named.
                yield from (password, unquote(password))
        elif is_generated(user):
            yield user


def _is_path(word: str) -> bool:
    """A key in base64 can start with a slash too, but not with a folder that exists."""
    top = re.match(r"/[^/]+", word)
    return word.startswith(("~/", "./", "../")) or bool(top and os.access(top[0], os.F_OK))


_handled: dict[tuple[str, str | None], None] = {}
"""Connections' tokens, of which only the latest are kept. They never evict the app's own secrets."""
_unlogged: set[str] = set()
_lock = threading.Lock()


def keep_secret(secret: str, tenant: str | None = None) -> None:
    """Have a connection's token or key masked from now on.

    A value that a `tenant` chose could be any word, so it is left alone in the results of every other tenant.
    """
    if len(secret) >= 8 and (tenant or not is_ordinary(secret)):
        with _lock:
            for form in _forms(secret):
                _handled.pop((form, tenant), None)
                _handled[form, tenant] = None
            while len(_handled) > _HANDLED_KEPT:
                del _handled[next(iter(_handled))]


def keep_configured(*secrets: str | None) -> None:
    """Have the app's own secrets masked for as long as the process lives, unless they are ordinary words."""
    forms = {form for each in secrets if each and not is_ordinary(each.strip()) for form in _forms(each.strip())}
    with _lock:
        _configured.update(forms)


def keep_secrets_in(setting: str) -> None:
    """Mask only the credentials inside a value that may be harmless, such as a URL."""
    keep_configured(*logins_in(setting), *keys_in(setting))


def keep_out_of_logs(setting: str) -> None:
    """Mask a value in logs only. It may be ordinary data, but nothing acts on a log, so masking it is safe."""
    if not is_ordinary(setting):
        with _lock:
            _unlogged.update(_forms(setting))


def scrub(value: Any, tenant: str | None = None) -> Any:
    """A JSON value without the secrets that this process holds: for `tenant`, or else for anyone."""
    if not (secrets := _secrets(tenant)):
        return value
    if isinstance(value, str):
        found = [secret for secret in secrets if secret in value]
    else:
        text = as_json(value)
        found = [secret for secret in secrets if _escaped(secret) in text]
    return _without(value, _longest_first(found)) if found else value


def scrub_log(text: str) -> str:
    """Like `scrub`, but also masks the values given to `keep_out_of_logs`."""
    with _lock:
        found = [each for each in _unlogged if each in text]
    return str(_without(scrub(text), _longest_first(found)))


def scrub_message(text: str, limit: int = 2000) -> str:
    """Mask the keys that this process holds in a ToolError. The model acts on the text, so no pattern is applied."""
    text = scrub(text[: limit + 20_000])[: limit + 4000]
    return clip(_without(text, _keys_among(tuple(os.environ.copy().values()))), limit)


def redact(text: str, limit: int = 2000) -> str:
    """`text` without any secret that this process holds or that looks like one, cut to `limit` characters."""
    text = scrub_message(text, limit + 4000)
    for pattern in _LABELLED:
        text = pattern.sub(rf"\g<1>{_MASK}", text)
    return clip(ISSUED.sub(_MASK, text), limit)


def explain(error: BaseException) -> str:
    """An exception as one redacted line that is safe to store."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return redact(": ".join(filter(None, [type(error).__name__, str(error)])))


def _forms(secret: str) -> set[str]:
    """Return a secret as it is, URL-encoded and JSON-escaped."""
    return {secret, quote(secret, safe="", errors="replace"), _escaped(secret)}


@lru_cache(maxsize=4 * _HANDLED_KEPT)
def _escaped(secret: str) -> str:
    return as_json(secret)[1:-1]


def _secrets(tenant: str | None) -> list[str]:
    with _lock:
        return [*_configured, *(secret for secret, owner in _handled if tenant is None or owner in (None, tenant))]


def _longest_first(secrets: Iterable[str]) -> list[str]:
    return sorted(secrets, key=len, reverse=True)


@lru_cache(maxsize=1)
def _keys_among(settings: tuple[str, ...]) -> list[str]:
    """Find the keys in environment values, since exceptions from the user's own clients may quote them."""
    found = {key for each in settings for key in (*keys_in(each), *logins_in(each))}
    return _longest_first(each for each in found if not is_ordinary(each))


def _mask(secret: str) -> str:
    """Return a secret's replacement. In a URL's login, only the password is masked."""
    return re.sub(r"^(//[^:]*:).*@$", rf"\g<1>{_MASK}@", secret) if re.fullmatch(r"//.*:.*@", secret) else _MASK


def _without(value: Any, secrets: list[str]) -> Any:
    match value:
        case str():
            return reduce(lambda text, secret: text.replace(secret, _mask(secret)), secrets, value)
        case list():
            return [_without(item, secrets) for item in value]
        case dict():
            return {_without(key, secrets): _without(item, secrets) for key, item in value.items()}
    return value
