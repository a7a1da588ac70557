"""Judges a sentence by its words."""

import re
from collections.abc import Set
from functools import cached_property
from itertools import groupby

from steps.payables.formats.page import vocabulary
from steps.payables.formats.page.layout import Cell, fold
from steps.payables.formats.page.phrases import Phrase, is_familiar, warns
from steps.payables.formats.page.vocabulary import unknown_words, words_of

_WORDS_FOR_A_STRANGE_ONE = 8


class Sentence:
    """`own` are the words of the parties' names, and `names` those of the page's addresses, lines and XML."""

    def __init__(self, cell: Cell, text: str, own: Set[str], names: Set[str]) -> None:
        self.cell, self.text, self.phrase = cell, text, Phrase(text)
        self.said = vocabulary.SET_PHRASE.sub(" ", fold(text))
        self.is_on_payment = bool(set(filter(vocabulary.PAYMENT.match, words_of(self.said))) - own)
        self.unknown = set(unknown_words(text)) - own
        self.listed = {x for x in self.unknown if vocabulary.PAYMENT.match(x) or vocabulary.STATE.fullmatch(x)}
        """The unknown words that concern the payment or the document's standing."""
        self.strange = {x for x in self.unknown - names if not (is_familiar(x) or self.phrase.uses_routinely(x))}
        """The unknown words that neither the page nor the routine examples account for."""
        self.warnings = set(filter(warns, self.strange))

    @cached_property
    def prose(self) -> list[str]:
        """The unknown words that are no names."""
        return [word for word in unknown_words(_without_names(self.text)) if word in self.unknown]

    @property
    def is_standing_term(self) -> bool:
        """With an amount beside it and no rate, such a term is a charge."""
        beside = self.cell.beside
        is_charged = beside and re.fullmatch(r"\W*\d+[.,]\d\d\W*", beside.text) and "%" not in self.said
        return vocabulary.is_standing_term(self.text) and not is_charged

    @property
    def is_usual_clause(self) -> bool:
        """Whether a standing term, such as interest on late payments, says no more than such terms do."""
        phrase = self.phrase
        if not self.unknown or phrase.is_routine_example:
            return True
        if vocabulary.INCURRED.search(re.split(r"\b(?:if|falls|si|indien)\b", self.said)[0]):
            return False
        fits = all(vocabulary.IN_A_CLAUSE.fullmatch(word) or phrase.uses_routinely(word) for word in self.listed)
        return fits and phrase.leans_to_routine and not self.warnings and (phrase.is_stock or self._is_mostly_known)

    @property
    def is_usual_request(self) -> bool:
        """What is said of the payment, the bank or the document must be said in the usual way."""
        phrase, is_enquiry = self.phrase, vocabulary.ENQUIRY.search(self.said) and not self.is_on_payment
        is_usual = phrase.leans_to_routine and phrase.is_stock and not self.strange
        return is_usual and bool((phrase.is_undoubted and not phrase.has_a_warning_pair) or is_enquiry)

    @property
    def names_a_bank(self) -> bool:
        """Whether it only names a bank or an account's holder. The number that goes with the name is checked."""
        if self.warnings or self.phrase.has_a_warning_pair or not vocabulary.BANK.search(self.said):
            return False
        evidence = r"\d{4}" if self.is_on_payment else r"ban[kqc]|kasse|\d{4}|:|holder|inhaber"
        return set(self.prose) <= vocabulary.FORMERLY and bool(re.search(evidence, self.cell.row.folded))

    @property
    def is_an_aside(self) -> bool:
        """Whether it is a familiar remark on another subject, such as delivery."""
        phrase = self.phrase
        if self.warnings or not (self._is_mostly_known and phrase.leans_to_routine):
            return False
        if words_of(self.text)[3:] or self.cell.row.cells[1:]:
            return phrase.is_stock or not phrase.has_a_warning_pair
        return phrase.is_stock and phrase.is_undoubted  # A few words on their own could be a stamp.

    @property
    def _is_mostly_known(self) -> bool:
        return len(self.strange) * _WORDS_FOR_A_STRANGE_ONE <= len(words_of(self.text))


def _without_names(sentence: str) -> str:
    """In running text, one capitalised word may be the first, or a German noun. Several together are a name."""
    runs = [list(run) for _, run in groupby(sentence.split(), str.islower)]
    is_running = sum(len(run) for run in runs if run[0].islower()) > 2
    kept = (run for run in runs if run[0].islower() or (is_running and len(run) == 1 and run[0].istitle()))
    return fold(" ".join(word for run in kept for word in run))
