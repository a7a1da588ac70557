"""The pages that start and show a run and its files."""

import json
import secrets
import time
from itertools import islice
from typing import Any

import flask

from onceward.app.files import LARGEST_DIRECT, digest_of
from onceward.app.run import Run
from onceward.app.snapshot import RunSnapshot
from onceward.app.views import RunView
from onceward.base.serialization import as_text, fingerprint
from onceward.base.units import visible
from onceward.definitions.files import MAX_WORKSPACE_BYTES, File
from onceward.http import as_json, problem
from onceward.web.console import forms
from onceward.web.console.render import FilePreview, file_previews, html, image_type_of, page, security_policy, see
from onceward.web.console.session import ConsoleSession
from onceward.web.console.timeline import PAGE, timeline_rows
from onceward.web.uploads import OCTETS, download, uploaded_files

_LISTED = 20
_CHILDREN_LISTED = 10
_RESULT_FILES = 10
_RESULT_SEARCHED = 20_000
_REFRESH = 3

FILES_PER_PAGE = 50


def new_run(session: ConsoleSession) -> flask.Response:
    nonce, upload_folder = secrets.token_hex(8), session.app._files.upload_folder(session.principal.tenant)
    direct = {"bytes": LARGEST_DIRECT, "most_bytes": MAX_WORKSPACE_BYTES} if upload_folder else None
    response = page(session, "new_run.html", nonce=nonce, direct=direct)
    if upload_folder:
        response.headers["Content-Security-Policy"] = security_policy(upload_folder)
    return response


def offer_upload(session: ConsoleSession) -> flask.Response:
    """Give the start form's script a presigned upload URL."""
    try:
        size = forms.whole(forms.text("size"), "The size")
        upload = session.app._files.upload_url(session.principal.tenant, forms.text("digest"), size)
    except Exception as error:
        return problem(error)
    return as_json(upload.model_dump())


def start(session: ConsoleSession) -> flask.Response:
    who, given = session.principal, forms.value("input", "The input")
    sent_ahead = [(each[65:], each[:64]) for each in flask.request.form.getlist("uploaded")]  # "DIGEST PATH"
    files = uploaded_files(session.app, who.tenant, sent_ahead)
    digests = {path: digest_of(each) for path, each in files.items()}
    # Without a key of the person's, one is made from the form, so that sending it twice starts one run.
    nonce = forms.optional("nonce")
    key = forms.optional("key") or (nonce and f"console-{fingerprint(nonce, given, digests)[:16]}")
    run = session.app.start(
        forms.text("agent"),
        given,
        key=key,
        tenant=who.tenant,
        actor=who.actor,
        deadline=forms.optional("deadline"),
        files=files or None,
    )
    return see(".run", run_id=run.id)


def run(session: ConsoleSession, run_id: str) -> flask.Response:
    found = session.run(run_id)
    snapshot = found.snapshot()
    latest = snapshot.last_seq
    last = min(max(flask.request.args.get("until", latest, type=int), 1), latest)
    first = max(last - PAGE + 1, 1)
    stamp = _stamp(session, snapshot)  # First, so that whatever changes while the page is drawn is drawn again.
    return page(
        session,
        "run.html",
        **_regions(session, found, snapshot),
        **_events(session, snapshot, first - 1, last),
        first=first,
        last=last,
        present=last == latest,
        later=last + PAGE if last + PAGE < latest else None,
        stamp=stamp,
        draft=_draft(snapshot),
    )


def live(session: ConsoleSession, run_id: str) -> flask.Response:
    """The entries after a cursor, if there is one, and the rest of the page only if it may have changed."""
    found, query = session.run(run_id), flask.request.args
    snapshot = found.snapshot()
    latest, stamp = snapshot.last_seq, _stamp(session, snapshot)
    after = min(max(query.get("after", latest, type=int), 0), latest)
    last = min(after + PAGE, latest)
    changed = query.get("stamp") != stamp
    return as_json(
        {
            "after": last,
            "stamp": stamp,
            "pause": 0 if last < latest else 2000 if snapshot.at_rest else 600,
            "erased": changed and bool(snapshot.row.erased_at),
            "draft": visible(_draft(snapshot)),
            "events": html(session, "run/events.html", **_events(session, snapshot, after, last))
            if last > after
            else "",
            "regions": html(session, "run/regions.html", **_regions(session, found, snapshot)) if changed else "",
        }
    )


def fact(session: ConsoleSession, run_id: str, seq: int) -> flask.Response:
    """One fact in full, with the large values that the timeline only previews."""
    found = session.run(run_id)
    snapshot = found.snapshot()
    entry = snapshot.entry(seq).public()
    data = json.loads(json.dumps(entry.data)) | snapshot.values(seq)  # Through JSON, so that tuples become lists.
    if flask.request.args.get("as") == "json":
        return as_json(data)
    return page(
        session, "fact.html", run=snapshot.summary(), entry=entry, data={k: v for k, v in data.items() if v is not None}
    )


def _events(session: ConsoleSession, snapshot: RunSnapshot, after: int, last: int) -> dict[str, Any]:
    paths = {each.path for each in snapshot.workspace().list()}
    events = timeline_rows(session, snapshot, snapshot.entries(after, last - after))
    return {
        "events": events,
        "paths": paths,
        "forkable": snapshot.state.driver != "call" and not snapshot.row.erased_at,
    }


def _regions(session: ConsoleSession, found: Run, snapshot: RunSnapshot) -> dict[str, Any]:
    """The values for the parts of a run's page that change."""
    view, held = snapshot.view(), snapshot.workspace().list()
    return {
        "run": view,
        "stop": snapshot.stop(),
        "accepted": timeline_rows(session, snapshot, snapshot.accepted()),
        "requests": found.approvals(limit=_LISTED + 1),
        "files": held,
        "linked": {each.path for each in held},
        "result_files": _result_files(session, snapshot, view, held) if view.status == "completed" else [],
        "children": snapshot.children(_CHILDREN_LISTED),
        "dashboard": session.app._services.dashboard_links(found.id),
        "listed": _LISTED,
        "first_page": PAGE if snapshot.last_seq > PAGE else None,
        "hop": flask.request.args.get("hop", ""),
        # A fork sent twice from one page is one fork. The page's script hands this back, so an update keeps it.
        "nonce": flask.request.args.get("nonce") or secrets.token_hex(8),
    }


def _result_files(session: ConsoleSession, snapshot: RunSnapshot, view: RunView, held: list[File]) -> list[FilePreview]:
    """The files that the run made for this answer, and earlier ones of its own that the answer names. Images first."""
    if not held:
        return []
    text = as_text(view.output)[:_RESULT_SEARCHED]
    given = {each.digest for each in snapshot.workspace(1).list()}
    made = (each for each in held if each.digest not in given and ("." in each.path or "/" in each.path))
    named = islice((each for each in made if each.path in text), _RESULT_FILES)
    files = list({each.path: each for each in (*named, *snapshot.new_files())}.values())
    return sorted(file_previews(session, files[:_RESULT_FILES]), key=lambda each: not each.is_image)


def _stamp(session: ConsoleSession, snapshot: RunSnapshot) -> str:
    period = int(time.time() / _REFRESH) if snapshot.changes_unseen else 0
    pauses = [(each.covers, each.reason, each.restored) for each in session.pauses]
    return fingerprint(snapshot.version, period, pauses)[:12]


def _draft(snapshot: RunSnapshot) -> str:
    return snapshot.draft() if snapshot.status == "running" else ""


def files(session: ConsoleSession, run_id: str) -> flask.Response:
    run, after = session.run(run_id), flask.request.args.get("after", "")
    held = run.files()
    rest = [each for each in held if each.path > after]
    return page(
        session,
        "files.html",
        run=run.snapshot().summary(),
        count=len(held),
        shown=file_previews(session, rest[:FILES_PER_PAGE]),
        next_after=rest[FILES_PER_PAGE - 1].path if len(rest) > FILES_PER_PAGE else None,
    )


def file(session: ConsoleSession, run_id: str, path: str) -> flask.Response:
    """Download a file. With `at`, it is as that timeline entry left it, so a redrawn chart keeps its old versions."""
    workspace = session.run(run_id).snapshot().workspace(flask.request.args.get("at", type=int))
    media_type = image_type_of(session, workspace.stat(path))
    return download(session.app, session.principal.tenant, workspace, path, media_type or OCTETS)
