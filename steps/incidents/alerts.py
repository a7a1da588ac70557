"""The tool that reads an alert which was handed in, rather than delivered."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from connectors.alerts import Alert, AlertNotification, parse_notifications
from onceward import Context, InvalidInputError, Read, ToolError, redact, tool

_MAX_BYTES = 5 * 2**20


def alert_file(given: str) -> dict[str, Path]:
    """Return the .json file that `given` names on the caller's disk, for `app.start(files=...)`."""
    text = given.strip()
    if text.startswith("{") or not text.lower().endswith(".json"):
        return {}
    if not (path := Path(text).expanduser()).is_file():
        raise InvalidInputError(f"There is no file {path.absolute()}. Give an alert's file, or the problem in words.")
    return {path.name: path}


def alert_title(given: Any) -> str | None:
    """Make a run's title from a payload. None for a problem in words or a file's name, which need no other."""
    if isinstance(given, str):
        if not given.lstrip().startswith("{"):
            return None
        given = _parse(given, "The input")
    if isinstance(given, dict) and {"title", "problem"} <= given.keys():  # As a webhook starts a run.
        return str(given["title"])
    return "; ".join(dict.fromkeys(each.title for each in parse_notifications(given)))


@tool(effect=Read())
def read_alert(ctx: Context, given: Any) -> list[AlertNotification]:
    """Read a webhook's payload, the name of an uploaded .json file that holds one, or a problem described in words."""
    if isinstance(given, str) and (text := given.strip()):
        if text.startswith("{"):
            given = _parse(text, "The input")
        elif ctx.run_id and (name := Path(text).name) in [each.path for each in ctx.files.list()]:
            given = _parse(_read(ctx, name), name)
        else:
            title = redact(" ".join(text.split()), 300)
            alert = Alert(id="reported", name=title, firing=True, since=datetime.now(UTC))
            return [AlertNotification(title=title, problem="reported", alerts=[alert])]
    try:
        notifications = parse_notifications(given)
    except InvalidInputError as error:
        raise ToolError(f"{error} Give one, a .json file with one, or the problem in words.") from None
    if not notifications:
        raise ToolError("The payload holds no alert.")
    return notifications


def _read(ctx: Context, name: str) -> bytes:
    if ctx.files.stat(name).size > _MAX_BYTES:
        raise ToolError(f"{name} is over 5 MiB. Give one webhook's payload.")
    return ctx.files.read_bytes(name)


def _parse(text: str | bytes, name: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"{name} is not JSON: {error}.") from None
