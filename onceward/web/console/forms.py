"""Reads the fields of the form that was sent."""

from typing import Any

import flask

from onceward.app.edits import AmbiguousError, FormField, Kind
from onceward.base.errors import InvalidInputError


def text(name: str) -> str:
    """Read a field with plain newlines. Browsers send every line break as CR LF."""
    return flask.request.form.get(name, "").replace("\r\n", "\n")


def optional(name: str) -> str | None:
    return text(name).strip() or None


def whole(typed: str, what: str) -> int:
    return int(_read("whole", typed, what))


def number(typed: str, what: str) -> float:
    return float(_read("number", typed, what))


def value(name: str, what: str) -> Any:
    """Read a field as text or JSON, as the form's `format` says. An empty field is None."""
    if not optional(name):
        return None
    return _read("json", text(name), what) if text("format") == "json" else text(name)


def _read(kind: Kind, typed: str, what: str) -> Any:
    try:
        return FormField("", (), kind, None).read(typed)
    except AmbiguousError as error:
        raise InvalidInputError(f"{what}: {error.as_advice}") from None
    except InvalidInputError as error:
        raise InvalidInputError(str(error).replace("This", what, 1)) from None
