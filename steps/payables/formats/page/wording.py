"""Accounts for a page's words by where they stand. A sentence passes only for a reason that is given here."""

import re
from collections.abc import Iterator
from statistics import median

from steps.payables.formats.page import vocabulary
from steps.payables.formats.page.amounts import Amounts
from steps.payables.formats.page.captions import meanings, role_of
from steps.payables.formats.page.currencies import SIGN, code_of
from steps.payables.formats.page.dates import DATE
from steps.payables.formats.page.heading import is_credit_title, is_title
from steps.payables.formats.page.layout import Cell, Row, Text, fold
from steps.payables.formats.page.lines import is_table_head
from steps.payables.formats.page.parties import COMPANY
from steps.payables.formats.page.sentences import Sentence
from steps.payables.formats.page.vocabulary import unknown_words, words_of
from steps.payables.invoice import Invoice, Proposal

_LARGE = 1.3
_FEWEST_ROUTINE = 0.25
_CODE = re.compile(r"(?<!\S)(?=\S*\d)[\w(+#][\w./:)-]{3,}(?: [\d()/-]+)*\.?$")
_MEASURED = r"\d ?(?:[km]?[gl]|[mck]?m)\b|\d\.\d\d\.\d{4}"
_BARE_AMOUNT = re.compile(r"(?:pay|remit|send|due|zahlen|payer|betalen|pagare?):? \d+\W*$|\d ?%|^\d0/\d0\b")


class Wording:
    """`xml` is the text of a hybrid's XML, which vouches for the words that it has too."""

    def __init__(
        self, text: Text, values: Proposal | Invoice, amounts: Amounts, parties: dict[Cell, bool], xml: str
    ) -> None:
        self._text, self._amounts, self._parties, self._currency = text, amounts, parties, values.currency
        payee = getattr(values, "payee", None)
        names = (
            values.seller,
            getattr(values, "buyer", None),
            payee,
            payee and vocabulary.OTHER_PAYEE,
            *values.accounts,
        )
        self._own = set(words_of(" ".join(filter(None, names))))
        self._is_payable = bool(values.payable)
        self._prepaid, self._is_credit = bool(values.prepaid), values.kind == "credit_note" or (values.total or 0) < 0
        self._own |= vocabulary.PREPAYMENT if values.prepaid else set()
        named = [*(cell.text for cell, sure in parties.items() if sure), *(row.text for row in amounts.lines), xml]
        self._names = {word for each in named for word in re.findall(r"[^\W\d_]+", fold(each))}
        self._body = median([word.height for cell in text.cells for word in cell.words] or [0])
        titles = (x for x in text.cells if is_title(x.text) and (x.height > self._body or not _is_numbering(x)))
        self._title_height = max((each.height for each in titles), default=0)
        # A page in another language can only be audited for its figures, and for the words that cause a hold.
        routine = sum(len(words_of(x.text)) - len(unknown_words(x.text)) for x in text.cells)
        self._foreign = bool(xml) and routine < _FEWEST_ROUTINE * sum(len(words_of(x.text)) for x in text.cells)
        self._hybrid = bool(xml)

    def unexplained(self) -> Iterator[tuple[Cell, str]]:
        for cell in self._text.cells:
            if cell.paragraph[0] is not cell or self._is_caption(cell):
                continue
            if _introduces(cell) and (value := cell.beside or cell.below):
                sentences = [f"{cell.text} {value.text}"]
            else:
                sentences = cell.sentences
            read = (Sentence(cell, each, self._own, self._names) for each in sentences)
            yield from ((cell, each.text) for each in read if not self._is_explained(each))

    def _is_caption(self, cell: Cell) -> bool:
        """Whether it is a sum's caption. "Paid" is one only among the sums, and must fit the prepaid amount."""
        caption, rows = " ".join(words_of(cell.text)), self._amounts.captioned
        is_priced = cell.row.index in rows and not words_of(cell.text)[6:]
        if not (role := role_of(caption)) or (None in meanings(caption) and not is_priced):
            return False
        if role != "paid":
            return not (cell.paragraph[1:] or (role == "due" and self._changes_the_amount(cell, cell.text)))
        among = {cell.row.index - 1, cell.row.index + 1} <= rows and len(cell.words) > 1
        amount = any(re.search(r"\d[.,]\d\d(?![.,/\d])", x.text) for x in (cell, cell.beside, cell.below) if x)
        is_zero = re.search(r"(?<![\d.,])0[.,]00", cell.row.text)
        return among or bool(cell.row.index in rows and amount and (self._prepaid or is_zero))

    def _is_explained(self, sentence: Sentence) -> bool:
        cell, text, said, phrase = sentence.cell, sentence.text, sentence.said, sentence.phrase
        if is_title(text):
            return self._is_credit or not is_credit_title(text) or "selbst" in said
        if _is_head(cell.row) and cell.height < _LARGE * min(each.height for each in cell.row.cells):
            return True
        if sentence.unknown and self._has_a_bare_figure(cell):
            return False
        if self._is_what_is_sold(sentence):
            return True
        if self._outranks_the_title(cell) or _names_another_document(cell):
            return False
        if phrase.is_held_example and not (cell.row.cells[1:] or self._is_value(cell) or self._parties.get(cell)):
            return False
        if sentence.is_standing_term:
            return sentence.is_usual_clause
        if self._changes_the_amount(cell, text):
            return False
        if not sentence.unknown or (phrase.is_routine_example and (words_of(text)[3:] or cell.beside)):
            return True
        if vocabulary.NEW_PERIOD.search(said) and not vocabulary.BEARS_ON_PAYMENT.search(said):
            return sentence.listed | sentence.warnings == {"changed"}
        if sentence.listed or self._is_a_stamp(cell):
            return False
        if sentence.is_on_payment or vocabulary.BEARS_ON_PAYMENT.search(said):
            return sentence.is_usual_request or sentence.names_a_bank
        return sentence.is_an_aside or self._is_a_name(sentence)

    def _is_what_is_sold(self, sentence: Sentence) -> bool:
        """A line may have any name. Under the last line, text may as well be a remark on the whole invoice."""
        cell, words = sentence.cell, words_of(sentence.text)
        if cell.row not in self._amounts.table or cell.height >= _LARGE * self._body:
            return False
        if any(map(vocabulary.PAYMENT.match, words)) and sentence.prose[3:]:
            return False
        if cell.row.index > self._amounts.lines[-1].index:
            prose = set(sentence.prose)
            is_remark = sentence.listed or sentence.warnings & prose or (prose and sentence.phrase.leans_to_held)
            return not (is_remark or (words[3:] and self._changes_the_amount(cell, sentence.text)))
        is_priced = cell.row in self._amounts.lines and cell.row.cells[2:]
        return bool(is_priced) or not any(map(vocabulary.PAYMENT.match, sentence.listed))

    def _is_value(self, cell: Cell) -> bool:
        return _is_label(cell.before) or bool(cell.above and cell.above.text.endswith(":"))

    def _has_a_bare_figure(self, cell: Cell) -> bool:
        """Whether it could be the caption of an amount that has no cents."""
        figure = cell.beside and re.fullmatch(r"[-(]?[1-9]\d{1,2}[)-]?", cell.beside.text)
        is_label = cell.text.endswith(":") or vocabulary.OTHER_NUMBER.search(cell.folded)
        return (
            bool(figure and not is_label and cell.row.cells[-1] is cell.beside) and cell.row not in self._amounts.lines
        )

    def _is_a_stamp(self, cell: Cell) -> bool:
        """One word on its own, which would be harmless in a sentence or in the XML."""
        has_value = cell.beside and not role_of(cell.beside.text)
        is_alone = cell.text.isalpha() and len(cell.text) > 4 and not (has_value or _is_label(cell.before))
        is_place = vocabulary.OTHER_NUMBER.search(cell.folded) or (cell.above and cell.above in self._parties)
        return is_alone and not is_place and cell.text.isupper() and cell not in self._parties

    def _is_a_name(self, sentence: Sentence) -> bool:
        """Unknown words may be a name, a slogan, a note on the work, or a value under its label."""
        cell, text, said, phrase = sentence.cell, sentence.text, sentence.said, sentence.phrase
        is_address = self._parties.get(cell) or (cell in self._parties and cell.above in self._parties)
        is_firm = COMPANY.fullmatch(text) and text.istitle()
        if is_firm or (not sentence.prose and (is_address or vocabulary.STANDARD.search(said))):
            return True
        value = words_of(text if self._is_value(cell) else text.partition(":")[2])
        is_doubtful = not phrase.leans_to_routine or not words_of(text)[4:]
        if (sentence.warnings - set(value) and is_doubtful) or (phrase.has_a_warning_pair and phrase.leans_to_held):
            return False
        strange = [word for word in sentence.prose if word in sentence.strange]
        is_suspect = phrase.leans_to_held and not value
        message = vocabulary.MESSAGE.search(said)
        is_formal = vocabulary.FORMALITY.search(said) and not is_suspect
        if is_formal and (not (strange or message) or self._gives_grounds(said)):
            return True
        if words_of(said)[1:] and not message and self._is_a_slogan(sentence):
            return True
        if cell.height >= _LARGE * self._body or (strange and re.search(r" \d{1,3}\W*$", cell.row.text)):
            return False  # A stamp, or an amount without cents.
        if self._foreign or (not message and self._describes(cell, said, strange)):
            return True
        is_message = strange[2:] or (strange and text[-1] != ":" and (message or vocabulary.TERMS.search(said)))
        return not (is_message or (is_suspect and sentence.prose)) and self._is_a_particular(cell, text)

    def _gives_grounds(self, said: str) -> bool:
        """Whether the sentence cites a law, or gives the reason for a credit note."""
        return bool(vocabulary.CITATION.search(said) or (self._is_credit and vocabulary.REASON.search(said)))

    def _is_a_slogan(self, sentence: Sentence) -> bool:
        """A few words at the very top, or as the last line of the letterhead."""
        cell, text = sentence.cell, sentence.text
        if cell.row.index == 0:
            return text.istitle() and cell.height * _LARGE <= self._title_height and sentence.phrase.leans_to_routine
        is_brief = len(cell.words) < 4 and not text.isupper()
        return is_brief and cell.row.index < 6 and bool(cell.above and _in_one_block(cell, cell.above))

    def _describes(self, cell: Cell, said: str, strange: list[str]) -> bool:
        """Above the sums, a note on the work may have any words if it has a label, or names what is sold."""
        block = any(x and _in_one_block(cell, x) and x.row not in self._amounts.lines for x in (cell.above, cell.below))
        # In a form, a label may stand at the left of the row before or after its value.
        near = self._text.rows[max(cell.row.index - 1, 0) : cell.row.index + 2]
        labelled = any(_is_label(row.cells[0]) and row.cells[0].right < cell.left for row in near)
        tied = labelled or self._names & set(unknown_words(said)) or re.search(_MEASURED if strange else r"\d", said)
        is_note = (
            block or (not strange and said[:1].isdigit()) or (tied and words_of(said)[2:] and not cell.text.isupper())
        )
        return bool(is_note) and cell.row.index < self._amounts.first_sum_row

    def _changes_the_amount(self, cell: Cell, sentence: str) -> bool:
        """Even routine words can do so, with a share, a figure without cents or another currency."""
        said = fold(sentence)
        if vocabulary.TAX.search(cell.row.folded) or vocabulary.ADJUSTMENT.search(said) or not words_of(sentence):
            return False
        if self._prepaid and vocabulary.PREPAYMENT & set(words_of(sentence)):
            return False
        beside = cell.beside.text if cell.beside else ""
        if self._is_payable and role_of(sentence) == "due" and re.fullmatch(r"\D*0[.,]00\D*", sentence + beside):
            return True
        others = set(map(code_of, re.findall(SIGN, sentence))) - {None, self._currency}
        return bool(_BARE_AMOUNT.search(said) or (self._currency and {str(x).lower() for x in others} - self._names))

    def _outranks_the_title(self, cell: Cell) -> bool:
        """Routine words can name another kind of document, such as "Purchase order"."""
        own = not set(words_of(cell.text)) - self._own or cell in self._parties or cell.text.endswith(":")
        numbered = any(re.search(r"\d", x.text) for x in (cell, cell.beside, cell.below) if x)
        label = numbered and cell.height < _LARGE * self._body
        return cell.row.index < 8 and cell.height > self._title_height + 0.5 and not (own or label or self._hybrid)

    def _is_a_particular(self, cell: Cell, sentence: str) -> bool:
        """A label with its value, a code, or a line of an address."""
        label, colon, value = sentence.partition(":")
        if not colon and (near := next(filter(_is_label, (cell.before, cell.above)), None)):
            label, value = near.text, sentence
        elif not value and cell.beside and (colon or re.search(r"\d", cell.beside.text) or "  :" in cell.row.text):
            value = cell.beside.text.lstrip(": ")
        if (value or colon) and not words_of(label)[4:] and not vocabulary.REMARK.search(fold(label)):
            among_sums = cell.row.index > self._amounts.first_sum_row - 2 and re.fullmatch(r"\W*\d{1,3}\W*", value)
            return not among_sums and ("@" not in value or not unknown_words(label))
        address = cell in self._parties and words_of(sentence)[1:] and sentence.istitle()
        brief = len("".join(words_of(sentence))) < (5 if sentence[0] == "(" else 3)
        return bool(brief or address or (_CODE.search(DATE.sub("", fold(sentence))) and not words_of(sentence)[4:]))


def _names_another_document(cell: Cell) -> bool:
    """With a number beside or below it, such a name is the label of a reference."""
    named = vocabulary.OTHER_DOCUMENT.fullmatch(cell.folded)
    return bool(named) and not any(re.search(r"\d", each.text) for each in (cell.beside, cell.below) if each)


def _introduces(cell: Cell) -> bool:
    return bool(vocabulary.PAYEE.search(cell.folded) and vocabulary.PAYMENT.search(cell.folded)) and not cell.words[5:]


def _is_label(cell: Cell | None) -> bool:
    if not cell or not words_of(cell.text) or re.search(r"\d", cell.text) or is_title(cell.text):
        return False
    return cell.text.endswith(":") or not (unknown_words(cell.text) or cell.words[3:] or role_of(cell.text))


def _is_numbering(cell: Cell) -> bool:
    """Whether it only labels a number, as "Invoice no." does on a reminder or a delivery note too."""
    return bool(cell.words[1:] or cell.text.endswith(":")) and not re.fullmatch(r"(?:tax|credit) \w+", cell.folded)


def _in_one_block(one: Cell, other: Cell) -> bool:
    edges = (one.left - other.left, one.right - other.right, (one.left + one.right - other.left - other.right) / 2)
    alike = abs(one.height - other.height) < 0.3 * one.height and other.text.isupper() >= one.text.isupper()
    return alike and not is_table_head(other.row) and min(map(abs, edges)) < 6


def _is_head(row: Row) -> bool:
    """Whether it heads any table, not only that of the lines."""
    routine = sum(bool(words_of(cell.text)) and not unknown_words(cell.text) for cell in row.cells)
    return len(row.cells) > 2 and (is_table_head(row) or (routine > 1 and not re.search(r"\d", row.text)))
