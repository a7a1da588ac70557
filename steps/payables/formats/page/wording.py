"""Accounts for a page's words: each stamp, heading and sentence about the payment must be a routine one."""

import re
from collections.abc import Iterator
from statistics import median

from steps.payables.formats.page import vocabulary
from steps.payables.formats.page.amounts import Amounts
from steps.payables.formats.page.captions import role_of
from steps.payables.formats.page.dates import DATE
from steps.payables.formats.page.heading import is_title
from steps.payables.formats.page.layout import Cell, Row, Text, fold
from steps.payables.formats.page.lines import is_table_head
from steps.payables.formats.page.parties import COMPANY
from steps.payables.formats.page.vocabulary import is_standing_term, unknown_words, words_of
from steps.payables.invoice import Invoice, Proposal

_LARGE = 1.3


class Wording:
    """In a `hybrid` the XML says what the document is, so its page may be in any language."""

    def __init__(
        self, text: Text, values: Proposal | Invoice, amounts: Amounts, parties: dict[Cell, bool], hybrid: bool
    ) -> None:
        self._text, self._amounts, self._parties, self._hybrid = text, amounts, parties, hybrid
        self._seller = values.seller or ""
        names = (self._seller, getattr(values, "buyer", None), getattr(values, "payee", None))
        self._names = set(words_of(" ".join(filter(None, names))))
        self._own = self._names | set(words_of(" ".join(values.accounts)))
        self._own |= vocabulary.PREPAYMENT if values.prepaid else set()
        self._body = median([word.height for cell in text.cells for word in cell.words] or [0])
        self._heading_styles = {_style(x) for x in text.cells if _is_label(x) and not unknown_words(x.text)}
        titles = (x for x in text.cells if is_title(x.text) and (x.height > self._body or not _is_numbering(x)))
        self._title_height = max((each.height for each in titles), default=0)

    def unexplained(self) -> Iterator[tuple[Cell, str]]:
        judged = set[Cell]()
        for cell in self._text.cells:
            role = role_of(" ".join(words_of(cell.text)))
            if is_title(cell.text) or (role and (role != "paid" or self._is_empty_or_captions(cell))):
                continue
            if (self._unknown(cell.text) or self._outranks_the_title(cell)) and self._stands_out(cell):
                yield cell, cell.text
            elif _introduces(cell) and (value := cell.beside or cell.below):
                if self._bears_on_payment(cell, said := f"{cell.text} {value.text}"):
                    yield cell, said
            elif cell not in judged and not _is_head(cell.row):
                judged.update(cell.paragraph)
                yield from ((cell, each) for each in cell.sentences if self._bears_on_payment(cell, each))

    def _is_empty_or_captions(self, cell: Cell) -> bool:
        """Whether words such as "Paid" are a caption among the sums, with its amount or with none."""
        rows = self._amounts.captioned
        among = {cell.row.index - 1, cell.row.index + 1} <= rows and len(cell.words) > 1
        amount = any(re.search(r"\d[.,]\d\d(?![.,/\d])", x.text) for x in (cell, cell.beside, cell.below) if x)
        return among or (cell.row.index in rows and amount)

    def _unknown(self, said: str) -> list[str]:
        return [word for word in unknown_words(said) if word not in self._own]

    def _outranks_the_title(self, cell: Cell) -> bool:
        """Routine words can name another kind of document, such as "Purchase order"."""
        own = not set(words_of(cell.text)) - self._names or cell in self._parties or cell.text.endswith(":")
        label = cell.height < _LARGE * self._body and any(
            re.search(r"\d", x.text) for x in (cell, cell.beside, cell.below) if x
        )
        return cell.row.index < 8 and cell.height > self._title_height + 0.5 and not (own or label or self._hybrid)

    def _stands_out(self, cell: Cell) -> bool:
        """As a stamp or a heading does: in large type, or as a few words that belong to nothing around them."""
        words = words_of(cell.text)
        by_name = any(x and x.text == self._seller for x in (cell.above, cell.below))
        on_top = cell.row.index == 0 and cell.height * _LARGE <= self._title_height
        slogan = words[1:] and not cell.text.isupper() and self._title_height and (by_name or on_top)
        if COMPANY.match(cell.text) or self._parties.get(cell) or slogan:
            return False
        if cell.height >= _LARGE * self._body:
            return _style(cell) not in self._heading_styles or self._outranks_the_title(cell)
        if cell.row in self._amounts.lines or _is_head(cell.row) or cell.paragraph[1:] or words[4:]:
            return False
        if re.search(r"[\d@:]|www|\w \w+ \w+\.$", DATE.sub("", cell.folded)) or vocabulary.HARMLESS.search(cell.folded):
            return False
        block = [x for x in (cell.above, cell.below) if x and _in_one_block(cell, x) and not is_title(x.text)]
        block = [x for x in block if x.row.index not in self._amounts.captioned and not _labels_a_number(x)]
        labels = (cell.before, cell.above if cell.above in block else None)
        if any(x and (x.text.endswith(":") or (_is_label(x) and not unknown_words(x.text))) for x in labels):
            return False
        if cell.text.isupper() and len("".join(words)) > 3 and not (cell.text[0] == "(" and block):
            return not any(x.text.isupper() and words_of(x.text) for x in block)
        return not (
            self._hybrid
            or len("".join(words)) < 4
            or _labels_a_number(cell)
            or block
            or cell.row in self._amounts.table
        )

    def _bears_on_payment(self, cell: Cell, sentence: str) -> bool:
        """Whether it is about the payment, the account or the document, and says more than invoices routinely do."""
        if is_title(sentence) or not (unknown := self._unknown(sentence)):
            return False
        said = vocabulary.SET_PHRASE.sub(" ", fold(sentence))
        prose = [
            fold(word)
            for word in re.findall(r"[^\W\d_]{2,}", sentence)
            if word.islower() and fold(word) in words_of(sentence)
        ]
        payment = [word for word in words_of(said) if vocabulary.PAYMENT.match(word) and word not in self._own]
        unusual = set(payment) & set(unknown)
        if cell.row in self._amounts.table and not is_standing_term(sentence):  # What is sold may have any name.
            return bool(payment) and (len(prose) > 3 or (bool(unusual) and cell.row not in self._amounts.lines))
        firms = (words_of(x[0]) for x in COMPANY.finditer(sentence) if not vocabulary.BANK.search(fold(x[0])))
        if prose[1:] and any(firm[-2:-1] and firm[-2] not in self._names for firm in firms):
            return True
        about_bank = vocabulary.BANK.search(said)
        if is_standing_term(sentence):
            return bool(about_bank) or not all(map(vocabulary.IN_A_CLAUSE.fullmatch, unusual))
        if about_bank and not unusual and not set(prose) & set(unknown) and (not payment or re.search(r"\d{4}", said)):
            return False  # The names of a bank and a holder. The number that goes with them is checked.
        share = "%" in said and cell.row.index >= self._amounts.total_row and not vocabulary.TAX.search(said)
        if payment or share or (about_bank and prose[1:]):
            return True
        if vocabulary.DOCUMENT.search(said) and not vocabulary.ENQUIRY.search(said):
            return True
        # A sentence in another language could say anything.
        foreign = len(prose) >= 3 and len(unknown) >= 0.85 * len(words_of(said))
        return foreign and not self._hybrid and not self._parties.get(cell) and not vocabulary.HARMLESS.search(said)


def _introduces(cell: Cell) -> bool:
    return bool(vocabulary.PAYEE.search(cell.folded) and vocabulary.PAYMENT.search(cell.folded)) and not cell.words[5:]


def _is_label(cell: Cell) -> bool:
    return bool(words_of(cell.text)) and not (
        re.search(r"\d", cell.text) or is_title(cell.text) or COMPANY.match(cell.text)
    )


def _is_numbering(cell: Cell) -> bool:
    """As "Invoice no." is, which a reminder or a delivery note has too."""
    return bool(cell.words[1:] or cell.text.endswith(":")) and not re.fullmatch(r"(?:tax|credit) \w+", cell.folded)


def _labels_a_number(cell: Cell) -> bool:
    value = cell.beside
    if not value or value.left - cell.right > 150 or not _is_label(cell):
        return False
    return (
        bool(re.match(r"\W*\w{0,4}\W?\d", value.text)) or cell.row.cells[cell.row.cells.index(cell) + 1].text[0] == ":"
    )


def _is_head(row: Row) -> bool:
    """Of any table."""
    routine = sum(_is_label(cell) and not unknown_words(cell.text) for cell in row.cells)
    return is_table_head(row) or (len(row.cells) > 2 and routine > 1 and not re.search(r"\d", row.text))


def _style(cell: Cell) -> tuple[int, int]:
    return round(cell.height), round(cell.left / 8)


def _in_one_block(one: Cell, other: Cell) -> bool:
    edges = (one.left - other.left, one.right - other.right, (one.left + one.right - other.left - other.right) / 2)
    return abs(one.row.middle - other.row.middle) < 2.2 * max(one.height, other.height) and min(map(abs, edges)) < 6
