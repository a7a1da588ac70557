"""Files on their way into and out of runs: uploads, presigned URLs and stored content."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO

from onceward.app.production import on_lambda
from onceward.app.settings import switch
from onceward.app.views import UploadUrl
from onceward.base.errors import ConfigurationError, ConflictError, InvalidInputError
from onceward.definitions.files import MAX_WORKSPACE_BYTES, File, Files, Uploads, check_path
from onceward.ledger.blobs import Blobs, measure, open_workspace, save_changes
from onceward.ledger.s3 import UPLOAD_SECONDS, S3Blobs, Transfers

LARGEST_DIRECT = 4 * 2**20
"""Where there are presigned URLs, anything larger goes by one: Lambda carries 6 MB, after base64."""


class BlobFiles:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._transfers: Transfers | None = None
        # Off by default away from Lambda, where the bucket may be out of the callers' reach and nothing is gained.
        if switch("ONCEWARD_PRESIGNED_URLS", on_lambda() and isinstance(blobs, S3Blobs)):
            if not isinstance(blobs, S3Blobs):
                raise ConfigurationError("ONCEWARD_PRESIGNED_URLS needs ONCEWARD_BLOBS=s3://BUCKET/PREFIX.")
            self._transfers = Transfers(blobs)

    def first_workspace(self, tenant: str, uploads: Uploads | None) -> str | None:
        """Store the files that a run starts with, and return the digest of their manifest."""
        if not uploads:
            return None
        files = open_workspace(self._blobs, tenant, None)
        store_uploads(files, uploads)
        return save_changes(self._blobs, tenant, None, files._changes)

    def open(self, tenant: str, digest: str) -> IO[bytes]:
        return self._blobs.open(tenant, digest)

    def upload_folder(self, tenant: str) -> str | None:
        """What every upload URL of the tenant starts with. None if there are no presigned URLs."""
        return self._transfers.upload_folder(tenant) if self._transfers else None

    def upload_url(self, tenant: str, digest: str, size: int) -> UploadUrl:
        url, headers = self._presigned().offer_upload(tenant, digest, size)
        return UploadUrl(url=url, headers=headers, expires_in=UPLOAD_SECONDS)

    def accept_uploads(self, tenant: str, digests: Mapping[str, str]) -> dict[str, File]:
        """Accept the files that were sent to upload URLs, and return them by path."""
        return self._presigned().accept(tenant, digests) if digests else {}

    def download_url(self, tenant: str, digest: str, size: int, media_type: str, disposition: str) -> str | None:
        """A presigned URL for the content, or None if the server is to send the content itself."""
        if self._transfers is None or size <= LARGEST_DIRECT:
            return None
        return self._transfers.offer_download(tenant, digest, media_type, disposition)

    def _presigned(self) -> Transfers:
        if self._transfers is None:
            raise ConflictError(
                "This server gives out no upload URLs. Send the files with the start, as multipart/form-data."
            )
        return self._transfers


def store_uploads(files: Files, uploads: Uploads) -> list[File]:
    if not isinstance(uploads, Mapping):
        raise InvalidInputError("files maps each name to its content, as in files={'a.csv': Path('a.csv')}.")
    stored: dict[str, File] = {}
    for name, content in uploads.items():
        if (path := check_path(name)) in stored:
            raise InvalidInputError(f"Two files have the name {name!r}.")
        if isinstance(content, File):
            files._change(path, replace(content, path=path))
        elif isinstance(content, Path):
            _store_from_disk(files, path, content)
        else:
            files.write(path, content)
        stored[path] = files.stat(path)
    return list(stored.values())


def _store_from_disk(files: Files, path: str, source: Path) -> None:
    try:
        if not source.is_file():
            raise InvalidInputError(f"{source} is not a file.")
        with source.open("rb") as content:
            files.write(path, content)
    except OSError as error:
        raise InvalidInputError(f"{source} cannot be read: {error.strerror}.") from None


def digest_of(upload: IO[bytes] | File) -> str:
    if isinstance(upload, File):
        return upload.digest
    digest, _ = measure(upload, MAX_WORKSPACE_BYTES)
    upload.seek(0)
    return digest
