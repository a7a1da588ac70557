"""Renders the console's templates, values and file previews."""

import hashlib
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache, lru_cache
from importlib.resources import files
from itertools import islice
from typing import Any, Literal

import flask
import jinja2

from onceward.app.files import LARGEST_DIRECT, BlobFiles
from onceward.app.views import RunSummary
from onceward.base.errors import LedgerError
from onceward.base.serialization import as_json, as_text, clip
from onceward.base.units import count, label, spoken_size, visible
from onceward.definitions.files import File
from onceward.web.console.prose import Piece, pieces
from onceward.web.console.session import ConsoleSession
from onceward.web.uploads import MAX_UPLOAD, MAX_UPLOAD_FILES, image_type

_TYPES = {
    "console.css": "text/css",
    "lists.css": "text/css",
    "console.js": "text/javascript",
    "deciding.css": "text/css",
    "deciding.js": "text/javascript",
    "uploads.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}

_WAITS = {
    "approval": "Needs approval",
    "unknown_outcome": "Outcome unknown",
    "input": "Needs an answer",
    "budget": "At its budget",
    "reconnect": "Needs reconnecting",
    "resume": "Paused",
    "signal": "Awaits a signal",
}

_OUTCOMES = {
    "waiting": ("Waiting", "warn"),
    "sending": ("Under way", "busy"),
    "done": ("Done", "good"),
    "exited": ("Exited with an error", "bad"),
    "failed": ("Failed", "bad"),
    "unknown": ("Outcome unknown", "bad"),
    "contradicted": ("Contradicted", "bad"),
    "not_run": ("Not sent", "plain"),
}

_DEEPEST = 6
_MOST_COLUMNS = 12
_LONGEST_CELL = 60
_COST_OF_A_VALUE = 20
_FIGURE = re.compile(r"-?\d[\d,]*(\.\d+)?( [A-Z]{3})?")

_CODE = frozenset({"code", "sql", "command", "script", "stdout", "stderr", "said", "diff", "traceback", "dry run"})
"""Text under one of these names is set in a fixed-width font."""

_SELF = "'self'"


def serve(name: str) -> flask.Response:
    if name not in _TYPES:
        return flask.Response("There is no such file.", 404, mimetype="text/plain")
    content, version = _read(name)
    keep = "public, max-age=31536000, immutable" if flask.request.args.get("v") == version else "no-cache"
    return flask.Response(content, 200, {"Cache-Control": keep, "X-Content-Type-Options": "nosniff"}, _TYPES[name])


def asset_url(name: str) -> str:
    return flask.url_for(".asset", name=name, v=_read(name)[1])


@cache
def _read(name: str) -> tuple[bytes, str]:
    content = (files("onceward.web.console") / "static" / name).read_bytes()
    return content, hashlib.sha256(content).hexdigest()[:12]


def figure(amount: str) -> str:
    """Format an amount with thin spaces between its thousands, which mean the same in every country."""
    return f"{Decimal(amount):,f}".replace(",", "\u202f")


def dollars(amount: float | None) -> str:
    if amount is None:
        return "Unknown"
    return f"${amount:,.4f}" if 0 < amount < 1 and round(amount, 4) != round(amount, 2) else f"${amount:,.2f}"


def span(seconds: float) -> str:
    """Format a duration: `span(5400) == "1.5 h"`."""
    for unit, size, least in (("days", 86400, 2), ("h", 3600, 1), ("min", 60, 1)):
        if seconds >= size * least:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds, 1):g} s"


def outcome_badge(outcome: str) -> tuple[str, str]:
    """A write's outcome in words, and its tone."""
    return _OUTCOMES.get(outcome, (label(outcome), "plain"))


def status_badge(run: RunSummary) -> tuple[str, str]:
    """A run's status in words, and its tone."""
    if run.status != "waiting":
        tones = {"running": "busy", "completed": "good", "cancelled": "plain"}
        return label(run.status), tones.get(run.status, "bad")
    for reason, text in _WAITS.items():
        if reason in run.waiting_for:
            return text, "warn"
    return f"Waiting for {', '.join(run.waiting_for)}" if run.waiting_for else "Waiting", "plain"


@dataclass
class ValueLayout:
    kind: Literal["text", "nothing", "pairs", "list", "table"]
    text: str = ""
    parts: list[tuple[str, "ValueLayout"]] = field(default_factory=list)
    """Of a table, its rows."""
    columns: dict[str, str] = field(default_factory=dict)
    """Each one's style: "figure", "short", "words", or "prose" for one that goes beneath its row."""
    left_out: int = 0
    pieces: list[Piece] = field(default_factory=list)
    """Its text, where some of that is code or names a file."""


def shape(value: Any, room: int = 6000) -> ValueLayout:
    """Lay out a JSON value for a template. `room` is about how many characters may be shown."""
    return _LayoutBuilder(room).of(value, 0)


def prose(layout: ValueLayout, paths: Container[str]) -> ValueLayout:
    """Mark the code and the names of the run's files in a layout's text."""
    if layout.kind == "text" and not layout.pieces:
        found = pieces(layout.text, paths)
        layout.pieces = found if any(each.kind != "words" for each in found) else []
    for _, part in layout.parts:
        prose(part, paths)
    return layout


def gist(value: Any, width: int = 140) -> str:
    """Summarize a value in one line, for telling items apart."""
    return clip(" ".join(" · ".join(islice(_leaves(value), 12))[: 4 * width].split()), width)


def highlights(value: Any, most: int = 5) -> list[tuple[str, str]]:
    """The first few labelled parts."""
    while isinstance(value, dict) and len(value) == 1 and isinstance(only := next(iter(value.values())), dict):
        value = only
    parts = islice(value.items(), most) if isinstance(value, dict) else [("", value)]
    return [(clip(name, 60), gist(part, 300)) for name, part in parts]


class _LayoutBuilder:
    def __init__(self, room: int) -> None:
        self._room = room

    def of(self, value: Any, depth: int) -> ValueLayout:
        self._room -= _COST_OF_A_VALUE
        if value is None or value in ("", [], {}):
            return ValueLayout("nothing", "none" if value is None else "empty")
        if not isinstance(value, dict | list) or depth >= _DEEPEST:
            text = as_text(value)
            shown = text[: max(self._room, 200)]
            self._room -= len(shown)
            return ValueLayout("text", shown, left_out=len(text) - len(shown))
        columns = _columns(value)
        found = ValueLayout("pairs" if isinstance(value, dict) else "table" if columns else "list", columns=columns)
        for name, item in value.items() if isinstance(value, dict) else (("", each) for each in value):
            if self._room <= 0 and found.parts:
                break
            self._room -= len(name)
            if columns:
                cells = [(column, self.of(item.get(column), depth)) for column in columns]
                found.parts.append(("", ValueLayout("pairs", parts=cells)))
            else:
                part = self.of(item, depth + 1)
                if isinstance(item, str) and item and name.lower() in _CODE:
                    part.pieces = [Piece("block", part.text)]
                found.parts.append((clip(name, 1000), part))
        found.left_out = len(value) - len(found.parts)
        return found


def _columns(rows: Any) -> dict[str, str]:
    """The columns of a table with their styles. It is empty unless `rows` is a list of flat objects."""
    if not isinstance(rows, list) or not all(isinstance(row, dict) and row for row in rows):
        return {}
    names = dict.fromkeys(name for row in rows for name in row)
    if len(names) > _MOST_COLUMNS or any(isinstance(x, dict | list) for row in rows for x in row.values()):
        return {}
    if any(len(name) > _LONGEST_CELL for name in names):
        return {}
    styles = {name: _style([as_text(row[name]) for row in rows if row.get(name) not in (None, "")]) for name in names}
    first = next(iter(styles))
    return styles | {first: "words"} if styles[first] == "prose" else styles


def _style(cells: list[str]) -> str:
    longest = max(map(len, cells), default=0)
    if longest > _LONGEST_CELL:
        return "prose"
    if cells and longest <= 24 and all(map(_FIGURE.fullmatch, cells)):
        return "figure"
    return "short" if longest <= 14 else "words"


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value not in (None, ""):
        yield value[:2000] if isinstance(value, str) else as_json(value)


@dataclass(frozen=True)
class FilePreview:
    path: str
    size: int
    is_image: bool


def file_previews(session: ConsoleSession, files: Sequence[File]) -> list[FilePreview]:
    return [FilePreview(each.path, each.size, image_type_of(session, each) is not None) for each in files]


def image_type_of(session: ConsoleSession, file: File) -> str | None:
    """A file's media type, if it is an image that a page may show."""
    if file.size > LARGEST_DIRECT:  # It may be a redirect to the store, from which no page may load an image.
        return None
    try:
        return _stored_image_type(session.app._files, session.principal.tenant, file.digest)
    except LedgerError:  # One lost file should not take the run's page with it. Its download reports the loss.
        return None


@lru_cache(maxsize=4096)
def _stored_image_type(store: BlobFiles, tenant: str, digest: str) -> str | None:
    """A blob's image type. It is cached, because opening a blob reads all of it to check its digest."""
    with store.open(tenant, digest) as stream:
        return image_type(stream)


# The console's own environment, so that nothing is shared with the host's.
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("onceward.web.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(url_for=flask.url_for, asset_url=asset_url)
_templates.globals.update(upload_limits=(MAX_UPLOAD_FILES, MAX_UPLOAD))
_templates.filters.update(
    shape=shape,
    prose=prose,
    gist=gist,
    highlights=highlights,
    label=label,
    figure=figure,
    counted=count,
    dollars=dollars,
    size=spoken_size,
    status_badge=status_badge,
    outcome_badge=outcome_badge,
    span=span,
    number="{:,}".format,
)
_templates.tests["day"] = re.compile(r"\d{4}-\d\d-\d\d").fullmatch


def security_policy(*connects_to: str) -> str:
    return (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        f"connect-src {' '.join([_SELF, *connects_to])}; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )


def html(session: ConsoleSession, template: str, **values: Any) -> str:
    """Render a template. Escaping stops foreign markup, and `visible` stops characters that hide or reorder text."""
    return visible(_templates.get_template(template).render(session=session, **values))


def page(session: ConsoleSession, template: str, status: int = 200, **values: Any) -> flask.Response:
    return flask.Response(html(session, template, **values), status, mimetype="text/html")


def see(endpoint: str, **values: Any) -> flask.Response:
    """Redirect to an endpoint with 303 See Other."""
    return redirect(flask.url_for(endpoint, **values))


def redirect(location: str) -> flask.Response:
    return flask.Response(status=303, headers={"Location": location})
