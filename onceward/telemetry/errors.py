"""Describes exceptions, and reports them to the log and to Sentry.

Only an exception's type and where it was raised leave the process. Its text often quotes an argument or a prompt,
which no redaction can recognize. The ledger has the text.
"""

import atexit
import logging
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from onceward.base.errors import ConfigurationError, LedgerError
from onceward.base.extras import require_extra
from onceward.base.redaction import explain, redact, scrub
from onceward.telemetry import context

_MOST_CAUSES = 5
_MOST_FRAMES = 60
_NEVER_THE_USERS = {"onceward", *sys.stdlib_module_names}
_LIBRARIES = Path(pydantic.__file__).parents[1]

_DSN = re.compile(r"https?://[^\s/@]+@[^\s/@]+(/\S*)?/\d+")

R = TypeVar("R")

logger = logging.getLogger("onceward")


shows_text = False
"""ONCEWARD_ERROR_TEXT."""
shows_text_unlogged = False
"""The same for a process that has set up no logging. Outside production it is on: a developer reads that output."""


def describe_error(error: BaseException) -> str:
    """For the ledger: one redacted line, as in `KeyError: 'iban' (at steps/pay.py:12)`."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    place = _users_place(error)
    return f"{explain(error)} (at {place})" if place else explain(error)


def _users_place(error: BaseException) -> str | None:
    """The innermost frame of the user's own code, by its path from the top of its package."""
    found = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        file, module = Path(frame.f_code.co_filename), str(frame.f_globals.get("__name__")).split(".")
        if module[0] not in _NEVER_THE_USERS and not file.name.startswith("<"):
            found.append((file, module, line))
    own = [each for each in found if not each[0].is_relative_to(_LIBRARIES) and "site-packages" not in each[0].parts]
    # Code that is installed beside its libraries, as on Lambda, is known by the package that Onceward called.
    own = own or [each for each in found if each[1][0] == found[0][1][0]]
    if not own:
        return None
    file, module, line = own[-1]
    depth = len(module) + (file.stem == "__init__")
    return f"{'/'.join(file.relative_to(file.anchor).parts[-depth:])}:{line}"


def text_of(error: BaseException) -> str:
    """The error's redacted text, if Onceward wrote it about the set-up or the operator asked for it. Else empty."""
    return redact(str(error)) if shows_text or isinstance(error, LedgerError | ConfigurationError) else ""


def headline(error: BaseException) -> str:
    return ": ".join(filter(None, [type(error).__name__, text_of(error)]))


def chain(error: BaseException) -> list[BaseException]:
    """The error and its causes, earliest first."""
    found: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and len(found) < _MOST_CAUSES and not any(link is each for each in found):
        found.append(link)
        if isinstance(link, BaseExceptionGroup):
            link = link.exceptions[0]
        else:
            link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return found[::-1]


def frames(error: BaseException) -> Iterator[dict[str, Any]]:
    """Yield the traceback's frames without locals, and without source lines: prompts are often literals."""
    for frame, line in list(traceback.walk_tb(error.__traceback__))[-_MOST_FRAMES:]:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        yield {"abs_path": code.co_filename, "lineno": line, "function": code.co_name, "module": module}


def trace(error: BaseException, *, with_text: bool = False) -> str:
    lines = []
    for link in chain(error):
        lines.append("Traceback (most recent call last):")
        lines += ['  File "{abs_path}", line {lineno}, in {function}'.format(**each) for each in frames(link)]
        lines.append(explain(link) if with_text else headline(link))
    return "\n".join(lines)


class _Sentry:
    """Sends events to Sentry. They pass through no scope, so no integration can add a request body or a local."""

    def __init__(self) -> None:
        self._dsn: str | None = None
        self._own: Any = None
        self._unflushed: Any = None
        self._lock = threading.Lock()

    def configure(self, dsn: str | None) -> None:
        if dsn and not _DSN.fullmatch(dsn):
            raise ConfigurationError("SENTRY_DSN is not like https://KEY@HOST/PROJECT. Copy it from Sentry again.")
        if dsn:
            require_extra("sentry_sdk", "sentry", "SENTRY_DSN")
        with self._lock:
            if dsn != self._dsn:
                self._dsn, self._own = dsn, None

    def send(self, template: str, message: str, error: BaseException | None, tags: Mapping[str, str]) -> None:
        if (client := self._client()) is None:
            return
        event: dict[str, Any] = {
            "level": "error",
            "logger": "onceward",
            "logentry": {"message": template, "formatted": message},
            "tags": dict(tags),
            "fingerprint": ["{{ default }}", tags.get("agent", ""), tags.get("tool", "")],
        }
        if error is None:
            event["threads"] = {"values": []}  # Or the SDK attaches this thread's stack, with its locals.
        else:
            event["exception"] = {"values": [_exception(each) for each in chain(error)]}
        client.capture_event(scrub(event))
        self._unflushed = client

    def flush(self, timeout: float) -> None:
        if client := self._unflushed:
            self._unflushed = None
            client.flush(timeout)

    def _client(self) -> Any:
        """The process's own Sentry client, if it has one. Otherwise a private one, made at the first failure."""
        get_client = getattr(sys.modules.get("sentry_sdk"), "get_client", None)
        if get_client and get_client().is_active():
            return get_client()
        with self._lock:
            if self._dsn and self._own is None:
                import sentry_sdk

                self._own = sentry_sdk.Client(
                    self._dsn,
                    default_integrations=False,
                    auto_enabling_integrations=False,
                    auto_session_tracking=False,
                    enable_backpressure_handling=False,
                    in_app_exclude=["onceward"],
                )
                atexit.register(self._own.close)
            return self._own


def _exception(error: BaseException) -> dict[str, Any]:
    kind = type(error)
    stack = [each | {"filename": f"{each['module']}".replace(".", "/") + ".py"} for each in frames(error)]
    return {"type": kind.__name__, "module": kind.__module__, "value": text_of(error), "stacktrace": {"frames": stack}}


sentry = _Sentry()


def report(
    template: str, *names: object, error: BaseException | None = None, to: logging.Logger = logger, **tags: Any
) -> None:
    """Log one line at ERROR, and send one event to Sentry. `names` fill the template, and must hold no content."""
    _send(template, template % names, error, tags)
    extra = {"onceward": tags, "onceward_reported": True}
    if error is None:
        to.error(template, *names, extra=extra, stacklevel=2)
    else:
        to.error(f"{template}\n%s", *names, trace(error), extra=extra, stacklevel=2)


def attempt(step: Callable[..., R], *args: object) -> R:
    """Call a step, and report what it raises. Inngest catches the error, so no integration would see it."""
    try:
        return step(*args)
    except Exception as error:
        report("The step %s failed.", getattr(step, "__name__", "for an event"), error=error)
        raise


def stamp(record: logging.LogRecord) -> bool:
    """A filter for Onceward's loggers: it names the run, and has any plain `logger.error` reach Sentry too."""
    record.onceward = context.tags() | getattr(record, "onceward", {})
    if record.levelno >= logging.ERROR and not hasattr(record, "onceward_reported"):
        _send(str(record.msg), record.getMessage(), None, {})
    return True


def _send(template: str, message: str, error: BaseException | None, tags: dict[str, str]) -> None:
    with suppress(Exception):  # Reporting a failure must not cause another.
        sentry.send(template, redact(message), error, context.tags() | tags)
