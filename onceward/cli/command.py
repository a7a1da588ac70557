"""What every command is built from: the common options, the exit codes and the opened app."""

import getpass
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import IntEnum
from typing import Annotated, Any

import typer

from onceward import ConfigurationError, InvalidInputError, NotFoundError, Onceward
from onceward.base.names import check_actor
from onceward.base.serialization import parse
from onceward.cli.output import warn
from onceward.loading import load_app

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value, and ask nothing.")]
As = Annotated[str | None, typer.Option("--as", metavar="NAME", help="Who acts. Default: the login name.")]
Tenant = Annotated[str, typer.Option("--tenant", metavar="NAME", help="The tenant to work in.")]
OnlyTenant = Annotated[str | None, typer.Option("--tenant", metavar="NAME", help="Look in this tenant only.")]
Reason = Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Why, for the record.")]


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    WAITING = 3
    INTERRUPTED = 130

    @classmethod
    def for_error(cls, error: BaseException) -> "ExitCode":
        return cls.USAGE if isinstance(error, ConfigurationError | InvalidInputError | NotFoundError) else cls.FAILED

    @classmethod
    def for_status(cls, status: str) -> "ExitCode":
        return {"completed": cls.OK, "waiting": cls.WAITING}.get(status, cls.FAILED)


def describe_error(error: BaseException, message: str | None = None) -> dict[str, str]:
    """An error as --json prints it."""
    return {"error": message or str(error), "type": type(error).__name__}


def login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under an id that has no name.
        return None


def actor_of(given: str | None) -> str:
    if (name := login_name() if given is None else given) is None:
        raise InvalidInputError("This process has no login name. Say who acts with --as NAME.")
    return check_actor(name)


def parse_json(text: str, what: str) -> Any:
    try:
        return parse(text)
    except InvalidInputError as error:
        raise InvalidInputError(f"{what} is not JSON: {error}. Put names and text in double quotes.") from None


def parse_object(text: str, what: str) -> dict[str, Any]:
    if not isinstance(value := parse_json(text, what), dict):
        raise InvalidInputError(f'{what} must be a JSON object of arguments, such as {{"name": "value"}}.')
    return value


@contextmanager
def open_app(*, client_only: bool = True) -> Iterator[Onceward]:
    """Load the app, and close it after. A client-only app starts no local engine. The user's prints go to stderr."""
    with redirect_stdout(sys.stderr):
        app = load_app()
        app._services.local.client_only = client_only
        try:
            yield app
        except KeyboardInterrupt:
            shut_down(app)
            raise
        finally:
            try:
                app.close()
            except KeyboardInterrupt:
                shut_down(app)
                raise


def shut_down(app: Onceward, advice: str = "") -> None:
    """After a Ctrl-C: let the running steps finish, unless another comes."""
    if not app._services.local.opened:
        warn(f"\n{advice}".rstrip(), "")
        return
    app._services.steps.draining = True
    stops = (signal.SIGINT, signal.SIGTERM)
    handlers = [signal.signal(stop, lambda *_: os._exit(ExitCode.INTERRUPTED)) for stop in stops]
    try:
        # The advice comes before the wait, because a second Ctrl-C leaves no time for it.
        warn(f"\nStopping. A running step may finish first; Ctrl-C again stops at once.\n{advice}".rstrip())
        app.close()
    finally:
        for stop, handler in zip(stops, handlers, strict=True):
            signal.signal(stop, handler)
