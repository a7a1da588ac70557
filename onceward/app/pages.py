"""The pages of a PDF or a picture, drawn for a person who decides about it."""

import base64
import threading
from dataclasses import dataclass
from functools import lru_cache

from onceward.agents.attachments import LARGEST_FILE, can_decode, decode_apart
from onceward.agents.decoding import LARGEST_PICTURE, Job
from onceward.app.files import BlobFiles
from onceward.base.errors import ConflictError
from onceward.base.media_types import visible_type
from onceward.definitions.files import File

MOST_PAGES = 20

_SECONDS = 20
_drawing = threading.Semaphore(2)
"""Limits concurrent rendering: each page takes a process, and a browser asks for several at once."""


@dataclass(frozen=True)
class Page:
    media_type: str
    content: bytes
    count: int
    """How many pages its file has."""


def has_pages(store: BlobFiles, tenant: str, file: File) -> bool:
    return _media_type(store, tenant, file) is not None


def draw_page(store: BlobFiles, tenant: str, file: File, number: int) -> Page:
    """Render a page. A ConflictError gives the cause, in words that follow "it cannot be shown, because"."""
    if (media_type := _media_type(store, tenant, file)) is None:
        raise ConflictError("it is neither a PDF nor a picture")
    if file.size > LARGEST_FILE:
        raise ConflictError("it is too large")
    if not can_decode():
        raise ConflictError("this service lacks the extra `images`")
    with _drawing:
        return _draw(store, tenant, file.digest, media_type, number)


def _media_type(store: BlobFiles, tenant: str, file: File) -> str | None:
    return _stored_type(store, tenant, file.path, file.digest)


@lru_cache(maxsize=4096)
def _stored_type(store: BlobFiles, tenant: str, path: str, digest: str) -> str | None:
    return visible_type(path, lambda: store.open(tenant, digest))


@lru_cache(maxsize=16)
def _draw(store: BlobFiles, tenant: str, digest: str, media_type: str, number: int) -> Page:
    with store.open(tenant, digest) as stream:
        data = stream.read()
    job = Job(media_type=media_type, page=number, whole=False, tokens=10**6, pictures=1, size=LARGEST_PICTURE)
    decoded = decode_apart(data, job | {"for_a_person": True}, _SECONDS)
    if "refusal" in decoded:
        raise ConflictError(decoded["refusal"])
    return Page(decoded["media_type"], base64.b64decode(decoded["data"]), decoded["count"])
