"""Ranks entries by their names, and by their words with BM25F over an inverted index."""

import math
import re
import unicodedata
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from onceward.catalog.search.entries import Entry, parameters_of

_LONGEST_WORD = 40

_FUNCTION_WORDS = """
    a about again also am an and any anything are aren as at be because been being both but by can cannot could couldn d
    did didn do does doesn doing don each either for from had has have having he hello her here hers hey hi him his how
    i if in into is isn it its just kindly let like ll m may me might mine must my myself need no nor not of on onto or
    our ours please re really s shall she should so some something such t than thank thanks that the their them then
    there these they this those to too us ve very via want was wasn we were what when where whether which while who whom
    whose why will with would you your yours
"""
_STOP_WORDS = frozenset(_FUNCTION_WORDS.split())

# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces; Hangul joins particles to its words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
# The vowel signs of Indic scripts are not letters to `re`, yet are inside words.
_RUNS = re.compile(rf"[{_UNSPACED}]+|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+")
_ASCII_RUNS = re.compile(r"[A-Za-z0-9]+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_WORD_BOUNDARIES = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s\b)[a-z])|(?<=\D)(?=\d)|(?<=\d)(?=\D)")
_ACCENTS = re.compile("[\u0300-\u036f\u064b-\u0652\u00ad\u200b-\u200d]")

_QUOTES = " \t\r\n`'\""
_NAMESPACE = re.compile(r"__|[./:]")
_IDENTIFIER = re.compile(r"\w+(?:[-./:]\w+)*")
_COMPOUND = re.compile(r"[-_./:]|[a-z][A-Z]")

_SATURATION = 1.2
_LENGTH_PENALTY = 0.5
_FILLER_WEIGHT = 0.5
_NEAR_WEIGHT = 0.5
_SHORTEST_PREFIX = 4
_MAX_COMPLETIONS = 8
_MAX_FIELD_CHARS = 10_000
_MAX_POSTINGS = 100_000


def _runs(text: str) -> list[str]:
    """The stretches of letters and digits, without accents."""
    if text.isascii():
        return _ASCII_RUNS.findall(text)
    return _RUNS.findall(unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))))


def spaced(identifier: str) -> str:
    """`erp__getOpenPO` as `erp get Open PO`."""
    return " ".join(part for run in _runs(identifier) for part in _WORD_BOUNDARIES.split(run))


def terms(text: str) -> list[str]:
    """What is matched: the words, split, case-folded and stemmed, without stop words."""
    return [term for run in _runs(text) for term in (_terms_of if len(run) <= _LONGEST_WORD else _split)(run)]


def _split(run: str) -> tuple[str, ...]:
    if _IS_UNSPACED.match(run):
        return (*run, *(run[at : at + 2] for at in range(len(run) - 1)))
    parts = _WORD_BOUNDARIES.split(run)
    # The whole as well, so that "github" finds "GitHub".
    words = (word.casefold() for word in (parts if len(parts) == 1 else [*parts, run]))
    return tuple(_stem(word) for word in words if word not in _STOP_WORDS and len(word) <= _LONGEST_WORD)


_terms_of = lru_cache(maxsize=1 << 16)(_split)


@lru_cache(maxsize=1 << 16)
def _stem(word: str) -> str:
    if not (word.isascii() and word.isalpha()):
        return word
    import snowballstemmer  # It loads every language.

    # A stemmer keeps its place in the word, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(word))


_FILLER = """
    ability able additional all allow api appreciate assist assistance available based best better between certain come
    current detail different enable even every find function get give given go good great help include information
    interested know looking make many more most much new now offer one only other out over particular possible provide
    quick recently regarding related relevant right see show specific still sure take tell thing think through tool try
    up use user various way well wondering work
"""

_SAME_ACTIONS = (
    "get fetch retrieve read",
    "find search lookup",
    "create add insert",
    "delete remove erase",
    "update edit modify change",
    "run execute",
    "stop cancel abort",
)


@cache
def filler() -> frozenset[str]:
    """Return the terms common in any request. A catalog is too small a sample to show that, so IDF overrates them."""
    return frozenset(terms(_FILLER))


@cache
def synonyms() -> dict[str, list[str]]:
    return {term: group for group in map(terms, _SAME_ACTIONS) for term in group}


class Names:
    def __init__(self, names: Sequence[str]) -> None:
        self.positions = {name: position for position, name in enumerate(names)}
        self._folded: dict[str, list[int]] = {}
        self._short: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self._folded.setdefault(name.casefold(), []).append(position)
            self._short.setdefault(_NAMESPACE.split(name)[-1].casefold(), []).append(position)

    def exact(self, query: str) -> list[int]:
        """The entries that the whole query names, the one spelled the same first."""
        bare = query.strip(_QUOTES)
        same = [self.positions[each] for each in (query, bare) if each in self.positions]
        return list(dict.fromkeys([*same, *self._folded.get(bare.casefold(), ())]))

    def mentioned(self, query: str) -> set[int]:
        """Find the entries named within the query, with or without their namespace. A plain word is not a name."""
        words = {word.casefold() for word in _IDENTIFIER.findall(query) if _COMPOUND.search(word)}
        return {position for word in words for position in self._folded.get(word) or self._short.get(word) or ()}


WeightedField = tuple[float, Sequence[str]]
"""A weight, and that field's text for each entry."""


def fields_of(entries: Sequence[Entry]) -> list[WeightedField]:
    parameters = [parameters_of(entry.schema) for entry in entries]
    return [
        (2, [entry.name for entry in entries]),
        (2, [" ".join(entry.use_when) for entry in entries]),
        (1, [entry.description for entry in entries]),
        (1, [" ".join(each.names) for each in parameters]),
        (1, [" ".join(each.values) for each in parameters]),
        (0.5, [" ".join(entry.queries) for entry in entries]),
        (0.25, [" ".join(each.descriptions) for each in parameters]),
    ]


@dataclass(frozen=True)
class _Postings:
    positions: Sequence[int]
    """Ascending."""
    scores: Sequence[float]
    weight: float

    def __contains__(self, position: int) -> bool:
        at = bisect_left(self.positions, position)
        return at < len(self.positions) and self.positions[at] == position


class BM25:
    """A BM25F index. A term scores under 1, and near 1 if one entry alone has it, whatever the index's size."""

    def __init__(self, size: int, fields: Iterable[WeightedField]) -> None:
        self._size = size
        frequencies: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for weight, texts in fields:
            found = {at: own for at, text in enumerate(texts) if text and (own := terms(text[:_MAX_FIELD_CHARS]))}
            usual = sum(map(len, found.values())) / max(len(found), 1)
            for position, own in found.items():
                share = weight / (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * len(own) / usual)
                for term in own:
                    counts = frequencies[term]
                    counts[position] = counts.get(position, 0) + share
        self._postings = {term: self._post(term, counts) for term, counts in frequencies.items()}
        self._vocabulary = sorted(self._postings)

    def scores(self, query: Iterable[str]) -> list[float]:
        """Score every entry. The query's terms must be distinct."""
        totals = [0.0] * self._size
        budget = _MAX_POSTINGS
        # Rarest first, so that a query which exhausts the budget loses only its least selective terms.
        for term in sorted(query, key=lambda term: len(self.holders(term))):
            for position, score in self._matches(term):
                totals[position] += score
            if (budget := budget - len(self.holders(term))) < 0:
                break
        return totals

    def holders(self, term: str) -> Sequence[int]:
        return postings.positions if (postings := self._postings.get(term)) else ()

    def weight(self, term: str) -> float:
        """Return a term's weight. A term that no entry has counts as much as the rarest."""
        return postings.weight if (postings := self._postings.get(term)) else self._weigh(term, 1)

    def coverage(self, query: Sequence[str], position: int) -> float:
        """The share of the query, by weight, that an entry has."""
        matched = (
            self.weight(term)
            for term in query
            if any(position in self._postings[each] for each in (term, *self._near(term)) if each in self._postings)
        )
        return sum(matched) / (sum(map(self.weight, query)) or 1)

    def _post(self, term: str, counts: dict[int, float]) -> _Postings:
        weight = self._weigh(term, len(counts))
        positions = sorted(counts)
        scores = [weight * counts[at] / (counts[at] + _SATURATION) for at in positions]
        return _Postings(array("I", positions), array("f", scores), weight)

    def _weigh(self, term: str, holders: int) -> float:
        size = max(self._size, 1) + 1
        return math.log(size / (holders + 0.5)) / math.log(size / 1.5) * (_FILLER_WEIGHT if term in filler() else 1)

    def _matches(self, term: str) -> Iterable[tuple[int, float]]:
        own = self._postings.get(term)
        exact = zip(own.positions, own.scores, strict=True) if own else ()
        if not (near := self._near(term)):
            return exact
        best = dict(exact)
        for postings in map(self._postings.__getitem__, near):
            # However rare the near term is, it is worth less than the one asked for.
            share = _NEAR_WEIGHT * min(1, self.weight(term) / postings.weight)
            for position, score in zip(postings.positions, postings.scores, strict=True):
                if position not in best:
                    best[position] = share * score
        return best.items()

    def _near(self, term: str) -> list[str]:
        """Verbs for the same action, and terms that begin with this one or begin it: "config", "configur"."""
        near = list(synonyms().get(term, ()))
        if len(term) >= _SHORTEST_PREFIX and term.isalpha() and term not in filler():
            at = bisect_left(self._vocabulary, term)
            near += (each for each in self._vocabulary[at : at + _MAX_COMPLETIONS] if each.startswith(term))
            near += (term[:length] for length in range(_SHORTEST_PREFIX, len(term)))
        return [each for each in near if each != term and each in self._postings]
