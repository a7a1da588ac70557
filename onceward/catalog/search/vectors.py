"""Ranks entries by their embeddings."""

import hashlib
import logging
import math
import struct
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from onceward.catalog.search.bm25 import spaced
from onceward.catalog.search.embedders import Embedder, EmbeddingError, load_numpy
from onceward.catalog.search.entries import Entry, parameters_of

Array = Any
"""A numpy array. The type cannot be named, since numpy is optional."""

_MAX_CHARS = 1000
_BATCH = 64
_WIDTH = struct.Struct("<I")


# Subtracting part of the catalog's mean brings out differences. Subtracting all would zero a lone entry.
_CENTRING = 0.5

logger = logging.getLogger(__name__)

COOLDOWN_SECONDS = 30.0


@dataclass(frozen=True)
class Vectors:
    digest: str
    """The SHA-256, in hex, of the embedder's name and the embedded texts."""
    data: bytes


def digest_of(entry: Entry, embedder: Embedder) -> str:
    return hashlib.sha256(ascii((embedder.name, _texts(entry))).encode()).hexdigest()


def embed_entries(
    entries: Iterable[Entry], embedder: Embedder, stored: Mapping[str, Vectors] | None = None
) -> dict[str, Vectors]:
    """The vectors of every entry, by name. Those in `stored` that are current are kept. Raises EmbeddingError."""
    entries = list(entries)
    vectors = current(entries, embedder, stored or {})
    missing = [entry for entry in entries if entry.name not in vectors]
    for at in range(0, len(missing), _BATCH):
        batch = [(entry, _texts(entry)) for entry in missing[at : at + _BATCH]]
        texts = list(dict.fromkeys(text for _, groups in batch for group in groups for text in group))
        embedded = dict(zip(texts, checked(embedder.embed_documents(texts), len(texts), embedder), strict=True))
        for entry, groups in batch:
            rows = [_unit(sum(embedded[text] for text in group)) for group in groups]
            data = _WIDTH.pack(len(rows[0])) + b"".join(map(_pack, rows))
            vectors[entry.name] = Vectors(digest_of(entry, embedder), data)
    return vectors


def current(entries: Iterable[Entry], embedder: Embedder, stored: Mapping[str, Vectors]) -> dict[str, Vectors]:
    """Select the stored vectors that are intact, and were made by this embedder from the entry as it now is."""
    return {
        entry.name: own
        for entry in entries
        if (own := stored.get(entry.name)) and own.digest == digest_of(entry, embedder) and rows_of(own)
    }


def rows_of(vectors: Vectors) -> list[bytes]:
    """Split out the entry's own vector, then one for each hint. The list is empty if the data is damaged."""
    head, body = vectors.data[: _WIDTH.size], vectors.data[_WIDTH.size :]
    size = 4 * _WIDTH.unpack(head)[0] if body else 0
    return [body[at : at + size] for at in range(0, len(body), size)] if size and not len(body) % size else []


def tag_of(embedder: Embedder) -> bytes:
    """Return the prefix that marks a stored query vector as this embedder's."""
    return hashlib.sha256(ascii(embedder.name).encode()).digest()[:8]


def embeddable(text: str) -> str:
    """Cut and clean a text for embedding, since tokenizers and JSON encoders refuse lone surrogates."""
    return text[:_MAX_CHARS].encode(errors="replace").decode().replace("\0", " ").strip()


def checked(vectors: Sequence[Sequence[float]], count: int, embedder: Embedder) -> Array:
    widths = {len(vector) for vector in vectors}
    if len(vectors) != count or len(widths) != 1 or 0 in widths or not all(math.isfinite(sum(v)) for v in vectors):
        raise EmbeddingError(f"The embedder {embedder.name} did not give one finite vector of equal length per text.")
    return _unit(load_numpy().array(vectors, dtype=float))


def _texts(entry: Entry) -> list[list[str]]:
    """Group an entry's texts, one group for each vector. A hint names another purpose, so it is not averaged in."""
    name = spaced(entry.name)
    parameters = ", ".join(map(spaced, parameters_of(entry.schema).names))
    whole = f"{name}: {entry.description[: _MAX_CHARS // 2]} {parameters}"
    groups = [[name, entry.description, whole, *entry.queries], *([hint] for hint in entry.use_when)]
    return [kept for group in groups if (kept := [text for text in map(embeddable, group) if text])]


def _unit(vectors: Array) -> Array:
    """One vector, or each row, at length 1. A zero vector stays zero."""
    lengths = load_numpy().linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / (lengths + (lengths == 0))


def _pack(vector: Array) -> bytes:
    return bytes(vector.astype("<f4").tobytes())


def _matrix(rows: Sequence[bytes]) -> Array:
    return load_numpy().frombuffer(b"".join(rows), dtype="<f4").reshape(len(rows), -1)


def _dot(matrix: Array, vector: Array) -> Array:
    # Not `@`, which wakes a pool of BLAS threads for a millisecond's work.
    return load_numpy().einsum("ij,j->i", matrix, vector)


@dataclass(frozen=True)
class AdjustedVectors:
    """Entries' vectors, drawn towards the queries that led to them."""

    positions: Sequence[int]
    matrix: Array


class VectorIndex:
    """The entries' vectors, to compare with a query's."""

    def __init__(self, rows: Mapping[int, Sequence[bytes]]) -> None:
        """`rows` has the vectors of at least one entry, by its position: its own first."""
        [(size, _)] = Counter(len(own[0]) for own in rows.values()).most_common(1)
        rows = {position: own for position, own in rows.items() if len(own[0]) == size}
        self._positions = list(rows)
        self._row_of = {position: at for at, position in enumerate(rows)}
        self._hinted = [position for position, own in rows.items() for _ in own[1:]]
        self._matrix = _matrix([own[0] for own in rows.values()] + [row for own in rows.values() for row in own[1:]])
        self.width: int = self._matrix.shape[1]
        self._centre = _CENTRING * self._matrix.mean(axis=0)
        self._lengths = (1 + (self._centre**2).sum() - 2 * _dot(self._matrix, self._centre)) ** 0.5

    def similarities(self, packed_query: bytes, adjusted: AdjustedVectors | None) -> dict[int, float]:
        """The cosine of the query and each entry's centred vector, or its best hint's, by position."""
        [query] = _matrix([packed_query])
        cosines = ((_dot(self._matrix, query) - (query * self._centre).sum()) / self._lengths).tolist()
        found = dict(zip(self._positions, cosines, strict=False))
        if adjusted:
            found.update(zip(adjusted.positions, _dot(adjusted.matrix, query).tolist(), strict=True))
        for position, cosine in zip(self._hinted, cosines[len(self._positions) :], strict=True):
            found[position] = max(found[position], cosine)
        return found

    def adjust(self, queries: Mapping[int, Sequence[bytes]]) -> AdjustedVectors | None:
        rows = {}
        for position, packed in queries.items():
            fitting = [each for each in packed if len(each) == 4 * self.width]
            if fitting and position in self._row_of:
                own = _unit(self._matrix[self._row_of[position]] - self._centre)
                pull = (_matrix(fitting) - self._centre).sum(axis=0)
                # By the root of their number, so that much use never quite drowns the description.
                rows[position] = _pack(_unit(own + pull / math.sqrt(len(fitting))))
        return AdjustedVectors(list(rows), _matrix(list(rows.values()))) if rows else None


class QueryVectors:
    """Embeds queries, with a cache. A failure starts a cooldown, so that not every search waits for a timeout."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._failed_at: float | None = None
        self._cached = lru_cache(maxsize=256)(self._embed)

    def get(self, query: str) -> bytes | None:
        text = embeddable(query)
        if not text or (self._failed_at is not None and time.monotonic() - self._failed_at < COOLDOWN_SECONDS):
            return None
        try:
            return self._cached(text)
        except Exception as error:
            self._failed_at = time.monotonic()
            # The text of a foreign exception may quote a key.
            reason = str(error) if isinstance(error, EmbeddingError) else type(error).__name__
            logger.warning("Searching by words alone, because the embedder failed: %s", reason)
            return None

    def _embed(self, text: str) -> bytes:
        return _pack(checked([self._embedder.embed_query(text)], 1, self._embedder)[0])
