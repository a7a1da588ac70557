"""The search index, which ranks entries by words, meaning and past use."""

import base64
import json
import logging
import math
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from onceward.catalog.search.bm25 import BM25, Names, fields_of, filler, spaced, synonyms, terms
from onceward.catalog.search.embedders import Embedder, embedder_of
from onceward.catalog.search.entries import Entry, Hit
from onceward.catalog.search.vectors import (
    AdjustedVectors,
    QueryVectors,
    VectorIndex,
    Vectors,
    current,
    embed_entries,
    rows_of,
    tag_of,
)

_KEPT_PER_ENTRY = 50
_MAX_CHARS = 200

_MAX_UNKNOWN = 5
_MAX_SUBJECTS = 12
_MAX_NAMES = 2000
_MANY_WORDS = 12

MAX_QUERY_CHARS = 2000
_MAX_TERMS = 64

_MENTION_SCORE = 1.0
_PAST_WORDS_WEIGHT = 0.5
# In standard deviations of the similarities, which holds for an embedder of any scale.
_WORDS_WEIGHT = 3

# A hit is weak unless it reaches one of these.
_FIRM_WORDS = 0.75
_FIRM_COVERAGE = 0.5
_FIRM_COSINE = 0.3

Allowed = Callable[[str], bool] | Container[str] | None

logger = logging.getLogger("onceward")


class Use(NamedTuple):
    query: str
    name: str
    vector: bytes | None = None
    """From `Index.query_vector`. One made by another embedder is ignored."""


class Uses:
    """A tenant's past queries, given oldest first. It is immutable, so keep it until there are new records."""

    def __init__(self, records: Iterable[Use | tuple[str, str] | tuple[str, str, bytes | None]] = ()) -> None:
        found: dict[str, dict[str, Use]] = {}
        for use in (Use(*record) for record in records):
            # A query counts once, or an agent on a schedule would outvote everyone.
            own = found.setdefault(use.name, {})
            own.pop(use.query, None)
            own[use.query] = use._replace(query=use.query[:_MAX_CHARS])
        self.by_name: Mapping[str, Sequence[Use]] = {
            name: list(own.values())[-_KEPT_PER_ENTRY:] for name, own in found.items()
        }


@dataclass(frozen=True)
class _Learned:
    bm25: BM25
    adjusted: AdjustedVectors | None


class Index:
    """An immutable, thread-safe index. Given `vectors`, it embeds no entry, and finds any without them by words."""

    def __init__(
        self, entries: Iterable[Entry], embedder: Embedder | None = None, vectors: Mapping[str, Vectors] | None = None
    ) -> None:
        # Sorted, so that ties fall the same way in whatever order the servers answered.
        entries = sorted({entry.name: entry for entry in entries}.values(), key=lambda entry: entry.name)
        self._order = [entry.name for entry in entries]
        self._names = Names(self._order)
        self._bm25 = BM25(len(entries), fields_of(entries))
        self._vectors: VectorIndex | None = None
        self._queries = None if embedder is None else QueryVectors(embedder)
        self._tag = b"" if embedder is None else tag_of(embedder)
        if embedder is not None:
            found = embed_entries(entries, embedder) if vectors is None else current(entries, embedder, vectors)
            if found:
                self._vectors = VectorIndex({self._names.positions[name]: rows_of(own) for name, own in found.items()})
        self._learned: WeakKeyDictionary[Uses, _Learned] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def search(self, query: str, k: int = 5, *, uses: Uses | None = None, allowed: Allowed = None) -> list[Hit]:
        """At most `k` hits, best first. `allowed` is a set of names, or a test of a name."""
        query = query[:MAX_QUERY_CHARS]
        wanted = list(dict.fromkeys(terms(query)))[:_MAX_TERMS]
        learned = self._learn(uses) if uses is not None and uses.by_name else None
        words = self._bm25.scores(wanted)
        if learned:
            past = learned.bm25.scores(wanted)
            words = [own + _PAST_WORDS_WEIGHT * more for own, more in zip(words, past, strict=True)]
        for position in self._names.mentioned(query):
            words[position] += _MENTION_SCORE
        cosines = self._similarities(query, learned)
        scores = _fuse(words, cosines) if cosines else words

        found = [position for position, score in enumerate(words) if score or position in cosines]
        found.sort(key=scores.__getitem__, reverse=True)
        exact = self._names.exact(query)
        ranked = chain(exact, (position for position in found if position not in exact))
        permits = _as_predicate(allowed)
        best = islice((position for position in ranked if permits(self._order[position])), max(k, 0))

        def hit(position: int) -> Hit:
            if position in exact:
                return Hit(self._order[position], max(scores) + 1)
            firm = (
                words[position] >= _FIRM_WORDS
                or cosines.get(position, 0) >= _FIRM_COSINE
                or self._bm25.coverage(wanted, position) >= _FIRM_COVERAGE
                or (learned is not None and learned.bm25.coverage(wanted, position) >= _FIRM_COVERAGE)
            )
            return Hit(self._order[position], scores[position], weak=not firm)

        return list(map(hit, best))

    def query_vector(self, query: str) -> bytes | None:
        """Return the vector to store with a use, cached from the search. None without an embedder, or if it fails."""
        vector = self._queries.get(query) if self._queries else None
        return self._tag + vector if vector else None

    def knows_of(self, word: str, *, allowed: Allowed = None) -> bool:
        """Whether some entry has this word, in any of its forms."""
        permits = _as_predicate(allowed)
        return any(permits(self._order[at]) for term in terms(word) for at in self._bm25.holders(term))

    def advice(self, query: str, hits: Sequence[Hit], *, allowed: Allowed = None, noun: str = "tool") -> str | None:
        """How to search again, for the model to read. None unless the best hit is weak or there is none."""
        if hits and not hits[0].weak:
            return None
        names = list(filter(_as_predicate(allowed), self._order))
        visible = set(names)
        return _advise(query[:MAX_QUERY_CHARS], names, lambda word: self.knows_of(word, allowed=visible), noun)

    def _similarities(self, query: str, learned: _Learned | None) -> dict[int, float]:
        if not (self._vectors and self._queries and (vector := self._queries.get(query))):
            return {}
        # An endpoint can change its model and keep the name.
        if len(vector) != 4 * self._vectors.width:
            return {}
        return self._vectors.similarities(vector, learned.adjusted if learned else None)

    def _learn(self, uses: Uses) -> _Learned:
        with self._lock:
            learned = self._learned.get(uses)
        if learned is None:
            known = {at: own for name, own in uses.by_name.items() if (at := self._names.positions.get(name, -1)) >= 0}
            texts = [" ".join(use.query for use in known.get(at, ())) for at in range(len(self._order))]
            vectors = {
                at: [
                    use.vector.removeprefix(self._tag) for use in own if use.vector and use.vector.startswith(self._tag)
                ]
                for at, own in known.items()
            }
            learned = _Learned(BM25(len(texts), [(1, texts)]), self._vectors.adjust(vectors) if self._vectors else None)
            with self._lock:
                self._learned[uses] = learned
        return learned


def _fuse(words: Sequence[float], cosines: Mapping[int, float]) -> list[float]:
    mean = sum(cosines.values()) / len(cosines)
    spread = math.sqrt(sum((each - mean) ** 2 for each in cosines.values()) / len(cosines)) or 1
    # Scaled down but never up: the best of some poor word matches is still poor.
    scale = _WORDS_WEIGHT / max(1, *words)
    # For an entry with no vector yet, its words stand in for its meaning too.
    return [
        scale * score + ((cosines[position] - mean) / spread if position in cosines else scale * score)
        for position, score in enumerate(words)
    ]


def _as_predicate(allowed: Allowed) -> Callable[[str], bool]:
    if allowed is None:
        return lambda name: True
    return allowed if callable(allowed) else allowed.__contains__


def index_of(entries: Iterable[Entry], embedder: Embedder | str | None = None, *, cache: Path | None = None) -> Index:
    """Build an index. With `cache`, only new or changed entries are embedded. Raises EmbeddingError."""
    entries, embedder = list(entries), embedder_of(embedder)
    if embedder is None or cache is None:
        return Index(entries, embedder)
    stored = _read(cache)
    vectors = embed_entries(entries, embedder, stored)
    if vectors != stored:
        _write(cache, vectors)
    return Index(entries, embedder, vectors)


def _read(cache: Path) -> dict[str, Vectors]:
    try:
        return {name: Vectors(digest, base64.b64decode(data)) for name, digest, data in json.loads(cache.read_bytes())}
    except (OSError, ValueError, TypeError):
        return {}


def _write(cache: Path, vectors: dict[str, Vectors]) -> None:
    rows = [(name, own.digest, base64.b64encode(own.data).decode()) for name, own in vectors.items()]
    draft = cache.with_name(f".{uuid.uuid4().hex}")
    try:
        cache.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps(rows))
        draft.replace(cache)
    except OSError as error:
        logger.warning("The vectors could not be kept in %s, so the next process embeds again: %s", cache, error)


def _advise(query: str, names: Sequence[str], knows_of: Callable[[str], bool], noun: str) -> str:
    """Word the advice from `names` alone, so that it reveals no entry which the searcher may not see."""
    if not names:
        return f"There is no {noun} to search."
    sample = names[:: len(names) // _MAX_NAMES + 1]
    subjects = Counter(word for name in sample for word in _subjects(name))
    asked = _subjects(query)
    unknown = [word for word in asked if not knows_of(word)][:_MAX_UNKNOWN]
    lines = [f"No {noun} matches well."]
    if unknown:
        lines.append(f"None mentions {', '.join(map(repr, unknown))}.")
    if near := [each for word in unknown for each in get_close_matches(word, subjects, n=1, cutoff=0.8)]:
        lines.append(f"Did you mean {', '.join(map(repr, near))}?")
    if len(asked) > _MANY_WORDS:
        lines.append("Search for one step at a time.")
    lines.append("Search again in other words: name the action and the kind of thing, and leave out particular values.")
    if subjects:
        lines.append(f"Common in their names: {', '.join(word for word, _ in subjects.most_common(_MAX_SUBJECTS))}.")
    return " ".join(lines)


def _subjects(text: str) -> list[str]:
    words = dict.fromkeys(spaced(text).casefold().split())
    return [
        word
        for word in words
        if 1 < len(word) <= 40
        and not word.isdigit()
        and any(term not in filler() and term not in synonyms() for term in terms(word))
    ]
