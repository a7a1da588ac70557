"""Compares a sentence with the examples in `phrases/`: what routine invoices say, and what should hold one.

A word, a pair of words or a whole sentence leans to the kind of example that has it more often. Nothing is trained, so
a line that is added to those files counts from the next start.
"""

import math
import re
from collections import Counter
from functools import cache, cached_property
from itertools import chain, pairwise
from pathlib import Path

from steps.payables.formats.page.layout import fold, plain

_FOLDER = Path(__file__).with_name("phrases")
_TOKEN = re.compile(r"[^\W\d_]+|[0%@]")
_ADDRESS = re.compile(r"\S+@\S+|(?:www\.|https?:)\S+")
_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"\S*\d[^\s%]*(?: \d[^\s%]*)*")
_WARNING = 1.0
"""Above this leaning a term warns. One held example is enough, if no routine one has the term."""
_FAMILIAR = -0.4
_STOCK = 0.7
"""The share of a stock phrase's pairs that routine examples must have."""
_MOST_DOUBT = 0.1
"""How far the pairs of an undoubted phrase may lean to the held examples, on average."""


class Phrase:
    def __init__(self, sentence: str) -> None:
        words = ["^", *_TOKEN.findall(_normalised(sentence)), "$"]
        self._whole = " ".join(words)
        self._pairs = [f"{first} {second}" for first, second in pairwise(words)]
        self.terms = {self._whole, *words[1:-1], *self._pairs}

    @property
    def is_held_example(self) -> bool:
        return _leaning(self._whole) > 0

    @property
    def is_routine_example(self) -> bool:
        return _leaning(self._whole) < 0

    @cached_property
    def _total_leaning(self) -> float:
        return sum(map(_leaning, self.terms))

    @property
    def leans_to_routine(self) -> bool:
        return self._total_leaning < 0

    @property
    def leans_to_held(self) -> bool:
        return self._total_leaning > 0

    @property
    def has_a_warning_pair(self) -> bool:
        return any(map(warns, self._pairs))

    @property
    def is_stock(self) -> bool:
        """Whether it is put together as routine examples are."""
        known = sum(pair in _counts("routine") for pair in self._pairs)
        return known >= _STOCK * len(self._pairs) and sum(map(_leaning, self._pairs)) < 0

    @property
    def is_undoubted(self) -> bool:
        """Whether no part of it leans much to the held examples, however routine the rest is."""
        return sum(max(_leaning(pair), 0) for pair in self._pairs) <= _MOST_DOUBT * len(self._pairs)

    def uses_routinely(self, word: str) -> bool:
        """Whether routine examples have the word beside the same neighbours, as "paid" in "until paid in full"."""
        pairs = [pair for pair in self._pairs if word in pair.split()]
        return all(pair in _counts("routine") for pair in pairs) and sum(map(_leaning, pairs)) < 0


def is_familiar(word: str) -> bool:
    return _leaning(word) < _FAMILIAR


def warns(term: str) -> bool:
    return _leaning(term) > _WARNING


def _normalised(sentence: str) -> str:
    said = fold(plain(sentence))
    said = _ADDRESS.sub(" @ ", said) if "@" in said or "www." in said or "http" in said else said
    return _NUMBER.sub(" 0 ", said) if _DIGIT.search(said) else said


def _leaning(term: str) -> float:
    """The log of how much more often held examples have it than routine ones. It is 0 for what neither has."""
    return math.log((_counts("held")[term] + 0.5) / (_counts("routine")[term] + 0.5))


@cache
def _counts(kind: str) -> Counter[str]:
    lines = (_FOLDER / f"{kind}.txt").read_text("utf-8-sig").splitlines()
    return Counter(chain.from_iterable(Phrase(line).terms for line in lines))
