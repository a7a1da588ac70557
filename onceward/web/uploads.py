"""Files that arrive and leave over HTTP."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import IO
from urllib.parse import quote

import flask
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge
from werkzeug.wsgi import wrap_file

from onceward.app.application import Application
from onceward.app.files import digest_of
from onceward.base.errors import InvalidInputError
from onceward.base.units import spoken_size
from onceward.definitions.files import File, Files, check_path
from onceward.http import MAX_BODY

MULTIPART = "multipart/form-data"

OCTETS = "application/octet-stream"
CSV = "text/csv"

_HEADERS = {
    # An SVG chart needs its own styles and embedded bitmaps. `sandbox` denies it script and this origin.
    "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'",
    "Cache-Control": "private, no-cache",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/svg+xml": rb"(?:\xef\xbb\xbf)?(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE svg[^>\[]*(?:\[.*?\]\s*)?>)*+<svg\s",
}


MAX_UPLOAD = 100 * 2**20
"""The limit on a whole multipart body."""
MAX_UPLOAD_FILES = 100

_OTHER_PARTS = 16


def stated_limits() -> str:
    return f"{MAX_UPLOAD_FILES} files and {spoken_size(MAX_UPLOAD)} in all"


def read_multipart() -> None:
    """Fill `request.form` and `request.files`. A body declared too long is refused before any of it is read."""
    request = flask.request
    request.max_content_length = MAX_UPLOAD
    request.max_form_memory_size = MAX_BODY
    request.max_form_parts = MAX_UPLOAD_FILES + _OTHER_PARTS
    try:
        # The length is checked here too, since a hook of the host's may have read the form under its own limits.
        if (request.content_length or 0) > MAX_UPLOAD or len(request.files.getlist("files")) > MAX_UPLOAD_FILES:
            raise RequestEntityTooLarge
    except RequestEntityTooLarge:
        limits = f"{stated_limits()}, and {spoken_size(MAX_BODY)} in any other part"
        raise RequestEntityTooLarge(f"An upload may have at most {limits}.") from None
    if not request.form and not request.files:  # Which is how Werkzeug answers a body that it cannot parse.
        raise BadRequest(f"The body is empty, cut short, or not {MULTIPART} with names in UTF-8.")


def uploaded_files(app: Application, tenant: str, sent_ahead: Sequence[tuple[str, str]]) -> dict[str, IO[bytes] | File]:
    """The request's files by workspace path: the parts named `files`, and the presigned uploads in `sent_ahead`."""
    if len(sent_ahead) > MAX_UPLOAD_FILES:
        raise InvalidInputError(f"A request may name at most {MAX_UPLOAD_FILES} uploads.")
    found: dict[str, IO[bytes] | File] = {}
    for part in flask.request.files.getlist("files") if flask.request.mimetype == MULTIPART else ():
        if not part.filename and not part.stream.read(1):
            continue  # What a browser sends when no file was chosen.
        found[_unused(part.filename, found)] = part.stream
    digests: dict[str, str] = {}
    for path, digest in sent_ahead:
        digests[_unused(path, {*found, *digests})] = digest
    return found | app._files.accept_uploads(tenant, digests)


def digests_of(files: Mapping[str, IO[bytes] | File]) -> list[tuple[str, str]]:
    """Each file's path and digest, sorted, for an idempotency key."""
    return sorted((path, digest_of(each)) for path, each in files.items())


def _unused(name: str | None, taken: Container[str]) -> str:
    if (path := check_path(name)) in taken:
        raise InvalidInputError(f"Two files have the name {path!r:.200}.")
    return path


def image_type(stream: IO[bytes]) -> str | None:
    """Detect an image's media type from its first bytes. A file name proves nothing."""
    head = stream.read(4096)
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, head, re.DOTALL)), None)


def redirect_to_store(
    app: Application, tenant: str, digest: str, size: int, name: str, media_type: str = OCTETS
) -> flask.Response | None:
    """A redirect to a presigned URL, or None if the server is to send the content itself."""
    url = app._files.download_url(tenant, digest, size, media_type, _attachment(name))
    return flask.Response(status=303, headers={"Location": url, "Cache-Control": "no-store"}) if url else None


def download(app: Application, tenant: str, files: Files, path: str, media_type: str = OCTETS) -> flask.Response:
    """Send a file. Untrusted code wrote it, so a browser may save it or draw it, and no more."""
    file = files.stat(path)
    headers = _HEADERS | {"ETag": f'"{file.digest}"', "Content-Disposition": _attachment(file.path)}
    if flask.request.if_none_match.contains_weak(file.digest):
        return flask.Response(status=304, headers=headers)
    if redirect := redirect_to_store(app, tenant, file.digest, file.size, file.path):
        return redirect
    body = wrap_file(flask.request.environ, files.open(file.path), 2**16)
    headers["Content-Length"] = str(file.size)
    return flask.Response(body, 200, headers, content_type=media_type, direct_passthrough=True)


def _attachment(path: str) -> str:
    name = path.rpartition("/")[2]
    plain = re.sub(r"[^A-Za-z0-9._ -]", "_", name)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"


def csv_download(lines: Iterable[str], name: str) -> flask.Response:
    """Stream a CSV file as it is made, so that its size is not bounded by memory."""
    headers = _HEADERS | {"Content-Disposition": f'attachment; filename="{name}"', "Cache-Control": "no-store"}
    return flask.Response((line.encode() for line in lines), headers=headers, mimetype=CSV)
