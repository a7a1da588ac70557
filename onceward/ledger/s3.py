"""Blobs in S3 or a compatible store, and presigned transfers. Endpoint, region and credentials are boto3's settings."""

import base64
import io
import math
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import IO, Any

from onceward.base.errors import ConfigurationError, InvalidInputError, LedgerError, OncewardError
from onceward.base.extras import require_extra
from onceward.base.redaction import explain, redact
from onceward.definitions.files import MAX_WORKSPACE_BYTES, File, Tree
from onceward.ledger.blobs import DIGEST, MARKS, Blob, Marks, measure

UPLOAD_SECONDS = 900

_DOWNLOAD_SECONDS = 60
_LOCATION = re.compile(r"(?i:s3)://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(/[\w!.*'()=/-]{0,500})?", re.ASCII)
_IN_MEMORY = 8 * 2**20
_ABSENT = ("NoSuchKey", "404")
_DENIED = "Allow s3:GetObject, s3:PutObject, s3:DeleteObject and s3:ListBucket there, and check the credentials."
_REMEDIES = {
    "NoSuchBucket": "Create the bucket, or correct ONCEWARD_BLOBS.",
    "NoSuchKey": "Check ONCEWARD_BLOBS, or restore it from a backup.",
    "AccessDenied": _DENIED,
    "403": _DENIED,
}


class S3Blobs:
    """The keys are the paths of `FolderBlobs`, so `aws s3 sync` moves a store either way."""

    tick = 1.0

    def __init__(self, place: str) -> None:
        found = _LOCATION.fullmatch(place)
        folders = [part for part in (found[2] or "").split("/") if part] if found else []
        if not found or {".", ".."} & set(folders):
            raise ConfigurationError(
                f"ONCEWARD_BLOBS is {redact(place, 200)!r}. Write s3://BUCKET or s3://BUCKET/PREFIX. "
                "An endpoint goes in AWS_ENDPOINT_URL_S3, and credentials where boto3 looks for them."
            )
        require_extra("boto3", "aws", "Storing blobs in S3")
        self.bucket = found[1]
        self.prefix = "".join(f"{folder}/" for folder in folders)
        self.place = self._url(self.prefix)
        self.marks: Marks = _S3Marks(self)
        self.before_put: Callable[[str, str], None] = lambda tenant, digest: None
        self._client: Any = None
        self._lock = threading.Lock()

    def has(self, tenant: str, digest: str) -> bool:
        return self.head(self.key(tenant, digest)) is not None

    def put(self, tenant: str, data: bytes) -> str:
        digest, size = measure(io.BytesIO(data), len(data))
        self._write(tenant, digest, io.BytesIO(data), size)
        return digest

    def get(self, tenant: str, digest: str) -> bytes:
        with self.open(tenant, digest) as file:
            return file.read()

    def put_stream(self, tenant: str, source: IO[bytes], limit: int) -> tuple[str, int]:
        # The key is the digest, so the whole must be read before any of it is sent.
        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as copy:
            try:
                digest, size = measure(source, limit, copy)
            except OSError as error:
                raise LedgerError(f"A file cannot be copied to {tempfile.gettempdir()}: {explain(error)}.") from error
            copy.seek(0)
            self._write(tenant, digest, copy, size)
        return digest, size

    def open(self, tenant: str, digest: str) -> IO[bytes]:
        key = self.key(tenant, digest)
        with ExitStack() as on_error, self.reaching(key, "read") as s3:
            copy = on_error.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))
            with closing(s3.get_object(Bucket=self.bucket, Key=key)["Body"]) as body:
                if measure(body, math.inf, copy)[0] != digest:
                    raise LedgerError(f"The blob {self._url(key)} does not match its digest. Restore it from a backup.")
            copy.seek(0)
            on_error.pop_all()
        return copy

    def list(self, tenant: str) -> Iterator[Blob]:
        folder = f"{self.prefix}{tenant}/"
        with self.reaching(folder, "listed") as s3:
            for page in s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=folder):
                for each in page.get("Contents", ()):
                    digest = each["Key"][-64:]
                    if DIGEST.fullmatch(digest) and each["Key"] == self.key(tenant, digest):
                        yield Blob(digest, each["Size"], each["LastModified"].timestamp())

    def delete(self, tenant: str, digest: str, written_before: float = math.inf) -> bool:
        """S3 cannot make a delete depend on the time, so a put between the two requests here is lost."""
        key = self.key(tenant, digest)
        if (found := self.head(key)) is None or found["LastModified"].timestamp() >= written_before:
            return False
        with self.reaching(key, "deleted") as s3:
            s3.delete_object(Bucket=self.bucket, Key=key)
        return True

    def key(self, tenant: str, digest: str) -> str:
        return f"{self.prefix}{tenant}/{digest[:2]}/{digest}"

    def head(self, key: str) -> dict[str, Any] | None:
        with self.reaching(key, "read") as s3:
            try:
                return dict(s3.head_object(Bucket=self.bucket, Key=key))
            except s3.exceptions.ClientError as error:
                if _code(error) in _ABSENT:
                    return None
                raise

    @contextmanager
    def reaching(self, key: str, done: str) -> Iterator[Any]:
        """The client. Whatever it raises becomes a LedgerError."""
        try:
            with self._lock:
                self._client = self._client or _connect()
            yield self._client
        except OncewardError:
            raise
        except Exception as error:
            remedy = _REMEDIES.get(_code(error), "Check AWS_ENDPOINT_URL_S3, the region and the credentials.")
            cause = _code(error) or explain(error).rstrip(".")
            raise LedgerError(f"{self._url(key)} cannot be {done}: {cause}. {remedy}") from error

    def _write(self, tenant: str, digest: str, body: IO[bytes], size: int) -> None:
        """Put a blob even if it exists, which renews its time and mends it. One request, so no thread outlives it."""
        key = self.key(tenant, digest)
        self.before_put(tenant, digest)
        with self.reaching(key, "written") as s3:
            s3.put_object(Bucket=self.bucket, Key=key, Body=body, ContentLength=size, ChecksumSHA256=checksum(digest))

    def _url(self, key: str) -> str:
        return f"s3://{self.bucket}/{key}"


class _S3Marks:
    """Empty objects, named as the blobs of a tenant `.ledgers/LEDGER/TENANT` would be."""

    def __init__(self, blobs: S3Blobs) -> None:
        self._blobs = blobs

    def ledgers(self) -> Sequence[str]:
        folder = f"{self._blobs.prefix}{MARKS}/"
        with self._blobs.reaching(folder, "listed") as s3:
            pages = s3.get_paginator("list_objects_v2").paginate(
                Bucket=self._blobs.bucket, Prefix=folder, Delimiter="/"
            )
            return [each["Prefix"][len(folder) : -1] for page in pages for each in page.get("CommonPrefixes", ())]

    def add(self, ledger: str, tenant: str, digest: str) -> None:
        with self._blobs.reaching(key := self._key(ledger, tenant, digest), "written") as s3:
            s3.put_object(Bucket=self._blobs.bucket, Key=key, Body=b"")

    def made_at(self, ledger: str, tenant: str, digest: str) -> float | None:
        found = self._blobs.head(self._key(ledger, tenant, digest))
        return found["LastModified"].timestamp() if found else None

    def digests(self, ledger: str, tenant: str) -> set[str]:
        return {each.digest for each in self._blobs.list(f"{MARKS}/{ledger}/{tenant}")}

    def remove(self, ledger: str, tenant: str, digest: str) -> None:
        with self._blobs.reaching(key := self._key(ledger, tenant, digest), "deleted") as s3:
            s3.delete_object(Bucket=self._blobs.bucket, Key=key)

    def _key(self, ledger: str, tenant: str, digest: str) -> str:
        return self._blobs.key(f"{MARKS}/{ledger}/{tenant}", digest)


def checksum(digest: str) -> str:
    """A digest as S3 writes it."""
    return base64.b64encode(bytes.fromhex(digest)).decode()


def _code(error: Exception) -> str:
    response = getattr(error, "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""


def _connect() -> Any:
    import boto3
    from botocore.config import Config

    config = Config(
        signature_version="s3v4",
        connect_timeout=5,
        read_timeout=60,
        retries={"mode": "standard"},
        max_pool_connections=32,
        # Many other stores refuse the trailing checksums that boto3 would add. The digest does their job.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    session = boto3.Session()
    client = session.client("s3", config=config)
    if client.meta.endpoint_url.endswith(".amazonaws.com"):
        # Otherwise a presigned URL names the global host, which redirects for a new bucket, and that breaks CORS.
        return session.client("s3", config=config.merge(Config(s3={"addressing_style": "virtual"})))
    return client


class Transfers:
    """An upload lands apart from the blobs, since not every store checks it, and becomes one only if it matches."""

    def __init__(self, blobs: S3Blobs) -> None:
        self._blobs = blobs

    def offer_upload(self, tenant: str, digest: str, size: int) -> tuple[str, dict[str, str]]:
        """A URL for one PUT of just this content, and the headers to send with it."""
        if not 0 <= size <= MAX_WORKSPACE_BYTES:
            raise InvalidInputError(f"A file may have at most {MAX_WORKSPACE_BYTES:,} bytes.")
        key, stated = self._upload_key(tenant, digest), checksum(digest)
        url = self._presign("put_object", key, UPLOAD_SECONDS, ContentLength=size, ChecksumSHA256=stated)
        return url, {"x-amz-checksum-sha256": stated}

    def upload_folder(self, tenant: str) -> str:
        """What every upload URL of the tenant starts with."""
        return self.offer_upload(tenant, "0" * 64, 0)[0].partition("?")[0].removesuffix("0" * 64)

    def accept(self, tenant: str, digests: Mapping[str, str]) -> dict[str, File]:
        """Uploads as files, by path. One that was accepted before counts too, so a start can be sent again."""
        found = {digest: self._find(tenant, path, digest) for path, digest in digests.items()}
        files = {path: File(path, found[digest][1]["ContentLength"], digest) for path, digest in digests.items()}
        workspace = Tree({})
        for path, file in files.items():
            workspace.set(path, file)  # The limits, before anything is read.
        for digest, path in {digest: path for path, digest in digests.items()}.items():
            self._adopt(tenant, files[path], *found[digest])
        return files

    def offer_download(self, tenant: str, digest: str, media_type: str, disposition: str) -> str:
        """A URL for a blob that has just been checked against its digest."""
        key = self._blobs.key(tenant, digest)
        if self._read_digest(key) != digest:
            raise LedgerError(f"The blob {key} does not match its digest. Restore it from a backup.")
        answer = {"ResponseContentType": media_type, "ResponseContentDisposition": disposition}
        return self._presign("get_object", key, _DOWNLOAD_SECONDS, **answer)

    def _find(self, tenant: str, path: str, digest: str) -> tuple[str, dict[str, Any]]:
        for key in (self._upload_key(tenant, digest), self._blobs.key(tenant, digest)):
            if head := self._blobs.head(key):
                return key, head
        raise InvalidInputError(f"Nothing was uploaded for {path!r:.200} under its digest. Upload it, then start.")

    def _adopt(self, tenant: str, file: File, key: str, head: Mapping[str, Any]) -> None:
        # The URL is still good, so both the read and the copy are pinned to the version that was found.
        bucket, target = self._blobs.bucket, self._blobs.key(tenant, file.digest)
        intact = self._read_digest(key, IfMatch=head["ETag"]) == file.digest
        if intact:
            self._blobs.before_put(tenant, file.digest)
        with self._blobs.reaching(key, "accepted") as s3:
            if intact:  # Even onto itself, which renews its time.
                source = {"CopySource": {"Bucket": bucket, "Key": key}, "CopySourceIfMatch": head["ETag"]}
                s3.copy_object(Bucket=bucket, Key=target, MetadataDirective="REPLACE", **source)
            if key != target:
                s3.delete_object(Bucket=bucket, Key=key)
        if not intact:
            raise InvalidInputError(f"The upload for {file.path!r:.200} does not match its digest. Upload it again.")

    def _read_digest(self, key: str, **condition: str) -> str:
        with self._blobs.reaching(key, "read") as s3:
            body = s3.get_object(Bucket=self._blobs.bucket, Key=key, **condition)["Body"]
            with closing(body):
                return measure(body, MAX_WORKSPACE_BYTES)[0]

    def _presign(self, operation: str, key: str, seconds: int, **parameters: Any) -> str:
        with self._blobs.reaching(key, "signed for") as s3:
            return str(
                s3.generate_presigned_url(operation, {"Bucket": self._blobs.bucket, "Key": key} | parameters, seconds)
            )

    def _upload_key(self, tenant: str, digest: str) -> str:
        if not DIGEST.fullmatch(digest):
            raise InvalidInputError(f"{digest!r:.80} is not a SHA-256 in 64 lower-case hexadecimal digits.")
        # No tenant's name starts with a dot, so one lifecycle rule can expire what was never used.
        return f"{self._blobs.prefix}.uploads/{tenant}/{digest}"
