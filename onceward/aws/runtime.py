"""What the Lambda handlers share: start-up with settings from SSM, the end of an invocation, HTTP and events."""

import gc
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import quote, urljoin
from urllib.request import Request, urlopen

from onceward.app.settings import setting
from onceward.app.telemetry import flush_telemetry
from onceward.base import threads
from onceward.base.errors import ConfigurationError
from onceward.base.extras import import_extra
from onceward.base.redaction import explain, keep_configured, keep_secrets_in
from onceward.base.threads import cut_off_in, time_left
from onceward.engines.events import Event
from onceward.loading import load_app
from onceward.service import Onceward
from onceward.telemetry.errors import report

if TYPE_CHECKING:
    import flask

# Lambda gives a start ten seconds, and a subnet with no way out answers nothing at all.
_SSM_ATTEMPTS, _SSM_TIMEOUT = 3, 2
_INNGEST_CLOUD = "https://inn.gs/"
_SEND_TIMEOUT = 1.5
_TIME_TO_ANSWER = 5
_THREAD_TIMEOUT = 100  # Longer than a catalog's listing may take.

logger = logging.getLogger("onceward")


class LambdaContext(Protocol):
    def get_remaining_time_in_millis(self) -> int: ...


LambdaHandler = Callable[[Any, LambdaContext], Any]


def load_parameters() -> None:
    """Each parameter directly under the path becomes the variable of its name, and wins over the function's own."""
    if (path := setting("ONCEWARD_SSM_PATH")) is None:
        return
    if not path.startswith("/"):
        raise ConfigurationError(f"ONCEWARD_SSM_PATH is {path!r}. Write it like /onceward/prod.")
    for parameter in _fetch_parameters(path.rstrip("/") or "/"):
        name, value = parameter["Name"].rpartition("/")[2], parameter["Value"].strip()
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
            raise ConfigurationError(
                f"The parameter {parameter['Name']} cannot be a variable. Name it like INNGEST_EVENT_KEY, or move it."
            )
        if parameter["Type"] == "SecureString":
            keep_configured(value)
            keep_secrets_in(value)
        os.environ[name] = value


def _fetch_parameters(path: str) -> list[dict[str, str]]:
    boto3 = import_extra("boto3", "aws", "Reading settings from SSM")
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    retries = {"mode": "standard", "total_max_attempts": _SSM_ATTEMPTS}
    config = Config(connect_timeout=_SSM_TIMEOUT, read_timeout=_SSM_TIMEOUT, retries=retries)
    try:
        ssm = boto3.Session(region_name=setting("AWS_REGION")).client("ssm", config=config)
        pages = ssm.get_paginator("get_parameters_by_path").paginate(Path=path, WithDecryption=True)
        return [parameter for page in pages for parameter in page["Parameters"]]
    except (BotoCoreError, ClientError) as error:
        raise ConfigurationError(
            f"The parameters under {path} cannot be read: {explain(error).rstrip('.')}. The function needs "
            "ssm:GetParametersByPath there, and in a VPC a NAT gateway or an endpoint for SSM."
        ) from None


@contextmanager
def starting() -> Iterator[Onceward]:
    """Loads the app. What a start allocates lives as long as the process, so the garbage collector skips it."""
    gc.disable()
    try:
        load_parameters()
        yield load_app()
    finally:
        gc.freeze()
        gc.enable()


def guarded(handle: LambdaHandler) -> LambdaHandler:
    """Runs `handle` under the invocation's deadline, and leaves no thread running when it returns."""

    def handler(event: Any, context: LambdaContext) -> Any:
        with cut_off_in(context.get_remaining_time_in_millis() / 1000):
            try:
                return handle(event, context)
            except Exception as error:
                report("The invocation failed.", error=error)
                raise
            finally:
                _finish_threads()

    return handler


def _finish_threads() -> None:
    """Wait for the running threads, and end the process if any is left.

    A write that timed out, once frozen, could wake in a later invocation and be sent after its look-up said no.
    A thread cannot be ended, but the process can. All that it did is committed, so Inngest's retry repeats nothing.
    """
    if running := threads.finish(min(_THREAD_TIMEOUT, time_left() - _TIME_TO_ANSWER)):
        logger.error("The process ends, because work that ran out of time is still going on: %s", ", ".join(running))
    flush_telemetry()
    if running:
        os._exit(1)


def serve(routes: "flask.Flask | flask.Blueprint") -> LambdaHandler:
    """A Lambda handler, in which hops know how long they have, and which leaves nothing running when it answers."""
    import flask

    adapter = import_extra("apig_wsgi", "aws", "Serving on Lambda")
    server = routes if isinstance(routes, flask.Flask) else flask.Flask("onceward", static_folder=None)
    if isinstance(routes, flask.Blueprint):
        server.register_blueprint(routes)
    # Every body goes as base64: a run's text file need not be UTF-8, which the adapter would assume.
    return guarded(adapter.make_lambda_handler(server, binary_support=True, non_binary_content_type_prefixes=()))


def send_events(events: Sequence[Event]) -> list[str]:
    """Send events for `web`. The SDK is not used: its five attempts ignore the time left, and can outlast the gateway.

    An event may be lost or repeated, since the ledger holds what it announces.
    """
    try:
        return _post_events(events)
    except OSError:
        return _post_events(events)


def _post_events(events: Sequence[Event]) -> list[str]:
    if time_left() < _TIME_TO_ANSWER:
        raise TimeoutError("too little time is left to try")
    origin = setting("INNGEST_EVENT_API_BASE_URL") or setting("INNGEST_BASE_URL") or _INNGEST_CLOUD
    url = urljoin(origin if "://" in origin else f"https://{origin}", f"/e/{quote(setting('INNGEST_EVENT_KEY') or '')}")
    headers = {"Content-Type": "application/json", "User-Agent": "onceward"}
    if branch := setting("INNGEST_ENV"):
        headers["X-Inngest-Env"] = branch
    body = [each.as_sent() for each in events]
    with urlopen(Request(url, json.dumps(body).encode(), headers), timeout=_SEND_TIMEOUT) as answer:
        accepted = json.load(answer)
    if accepted.get("error"):
        raise ValueError(accepted["error"])
    return list(accepted["ids"])
