"""The document that stands beside a request: its files as pages, or as text."""

from dataclasses import dataclass

import flask

from onceward.app.approvals import ApprovalRequest
from onceward.app.pages import MOST_PAGES, draw_page, has_pages
from onceward.base.errors import ConflictError, LedgerError, NotFoundError
from onceward.definitions.files import File
from onceward.web.console.render import image_type_of
from onceward.web.console.session import ConsoleSession

_FILES_DRAWN = 3
_LONGEST_TEXT = 20_000


@dataclass
class Document:
    path: str
    size: int
    pages: int = 0
    """How many are drawn."""
    more_pages: int = 0
    is_drawing: bool = False
    """An SVG, which the browser draws itself."""
    text: str = ""
    why_not: str = ""


def documents_of(session: ConsoleSession, request: ApprovalRequest) -> list[Document]:
    found = []
    for index, file in enumerate(request.files() if session.may_read(request.run_id) else []):
        found.append(document := Document(file.path, file.size))
        try:
            if index < _FILES_DRAWN:
                _open(session, request, file, document)
        except (ConflictError, LedgerError) as error:
            document.why_not = str(error) if isinstance(error, ConflictError) else "the store did not give it"
    return found


def _open(session: ConsoleSession, request: ApprovalRequest, file: File, document: Document) -> None:
    store = session.app._files
    if has_pages(store, request.tenant, file):
        count = draw_page(store, request.tenant, file, 1).count
        document.pages, document.more_pages = min(count, MOST_PAGES), max(count - MOST_PAGES, 0)
    elif image_type_of(session, file):
        document.is_drawing = True
    elif request.document is None and file.size <= _LONGEST_TEXT:
        with store.open(request.tenant, file.digest) as stream:
            content = stream.read()
        document.text = "" if b"\0" in content else content.decode("utf-8-sig", "replace")


def document_page(session: ConsoleSession, approval_id: str, number: int, path: str) -> flask.Response:
    """Serve one rendered page. It is always a PNG or a JPEG made here, so it is safe to open in its own tab."""
    request = session.approval(approval_id)
    session.run(request.run_id)
    file = next((each for each in request.files() if each.path == path), None)
    if file is None or not 0 < number <= MOST_PAGES:
        raise NotFoundError("The request has no such page.")
    headers = {"ETag": f'"{file.digest}"', "Cache-Control": "private, no-cache"}
    if flask.request.if_none_match.contains_weak(file.digest):
        return flask.Response(status=304, headers=headers)
    try:
        page = draw_page(session.app._files, request.tenant, file, number)
    except ConflictError as error:
        raise ConflictError(f"The page cannot be shown, because {error}.") from None
    return flask.Response(page.content, 200, headers, page.media_type)
