"""Logs without secrets, and as one JSON object a line."""

import json
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from onceward.base.redaction import redact, scrub_log
from onceward.telemetry import context
from onceward.telemetry.errors import logger, stamp, trace

_LONGEST = 20_000
_TEXT = "%(asctime)s %(levelname)s %(message)s"

runs_logger = logging.getLogger("onceward.runs")
"""What happens in runs. It is silent until logging is set up, because the command line tells all this itself."""
runs_logger.addHandler(logging.NullHandler())
runs_logger.addFilter(stamp)
logger.addFilter(stamp)


class JsonFormatter(logging.Formatter):
    """Formats a record as JSON. A line that a tool or a model logs gets its run's `run_id`, `agent` and `tenant`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "timestamp": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": redact(record.getMessage(), _LONGEST),
            **context.tags(),
            **getattr(record, "onceward", {}),
        }
        if record.exc_info and record.exc_info[1]:
            line["exception"] = trace(record.exc_info[1])
        elif record.exc_text:  # It had a secret in it. As above, its text stays out.
            line["exception"] = "\n".join(x for x in record.exc_text.splitlines() if x.startswith('  File "'))
        return scrub_log(json.dumps(line, default=str))


class _StandardError(logging.Handler):
    """Writes to `sys.stderr`, which it looks up for each line because the command line replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(f"{self.format(record)}\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


_handler = _StandardError()


class _Masking:
    """A record factory that masks secrets. Any library may log a URL or a header, and a filter sees one logger only."""

    def __init__(self, make: Callable[..., logging.LogRecord]) -> None:
        self._make = make

    def __call__(self, *args: Any, **options: Any) -> logging.LogRecord:
        record = self._make(*args, **options)
        with suppress(Exception):  # A record that cannot be formatted is for its handler to report.
            _mask(record)
        return record


def _mask(record: logging.LogRecord) -> None:
    """Mask the secrets in a record. One without a secret is left as it is."""
    if (masked := scrub_log(message := record.getMessage())) != message:
        if isinstance(record.args, tuple):  # Some formatters read the arguments, so they stay if they can.
            record.args = tuple(x if (text := scrub_log(str(x))) == str(x) else text for x in record.args)
        if record.getMessage() != masked:
            record.msg, record.args = masked, ()
    if record.exc_info:
        traceback = logging.Formatter().formatException(record.exc_info)
        if (masked := scrub_log(traceback)) != traceback:
            record.exc_info, record.exc_text = None, masked


def has_own_handlers() -> bool:
    """Whether the process has set up logging. The handler that Lambda's runtime installs does not count."""
    handlers = [*logging.root.handlers, *logger.handlers]
    return any(each is not _handler and not type(each).__name__.startswith("LambdaLogger") for each in handlers)


def configure(form: str | None, level: str | None) -> None:
    """Secrets are masked in all loggers. Otherwise only `onceward` is touched, and only given a `form` or `level`."""
    if not isinstance(make := logging.getLogRecordFactory(), _Masking):
        logging.setLogRecordFactory(_Masking(make))
    if _handler in logger.handlers:
        logger.removeHandler(_handler)
        logger.setLevel(logging.NOTSET)
        logger.propagate = True
    if form:
        _handler.setFormatter(JsonFormatter() if form == "json" else logging.Formatter(_TEXT))
        logger.addHandler(_handler)
        logger.propagate = False
    if form or level:
        logger.setLevel((level or "info").upper())
