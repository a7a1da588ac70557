"""What the document calls itself, and its number, date and order."""

import re
from collections.abc import Collection, Iterable, Iterator

from connectors.erp.normalization import loose
from steps.payables.formats.page.dates import DATE, Printed, date_at_start
from steps.payables.formats.page.layout import Cell, Text, fold, label
from steps.payables.formats.page.lines import is_table_head

_NO = r"(?:number|nummer|numero|num|nbr|nro|nr|no|n ?°|n\.o|n|id|#)\.?"
_OF = r"(?:de la |de |della |di |del |d')?"
_INVOICE = (
    r"(?:(?:tax|vat|commercial|sales|retail|final) )?invoice|(?:kopie |copy )(?:factuur|invoice)"
    r"|(?!(?:x|be|ver|um|an|vor|ursprungs|original)rechnung)[a-z]{0,20}rechnung(?: de[rs] [a-z]+)?"
    r"|facture(?: d'acompte)?|factuur|factura(?: simplificada)?|fattura(?: elettronica| accompagnatoria)?"
)
_CREDIT = (
    r"credit ?(?:note|memo|nota|factuur|invoice)|(?:kaufmannische )?gutschrift|stornorechnung|(?:facture d')?avoir"
    r"|note de credit|nota (?:de|di) (?:credito|abono|accredito)|(?:factura de )?abono"
)
_ASIDE = r"(?: \([^)]{1,40}\)){0,2}"
_SELF_BILLED = re.compile(r"self[- ]?bill|selbst ausgestellt|gutschrifts?verfahren|autofactur|autofattura")


def _title(names: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{names}){_ASIDE}(?:[.:]?$| ?/ ?[a-z ]+$|[ :-]{{1,3}}(?:{_NO}(?![a-z])|\S*\d))")


def _number_label(names: str) -> re.Pattern[str]:
    return label(rf"(?:{names})s?{_ASIDE}[ -]{{0,3}}{_NO}|{_NO} ?{_OF}(?:{names})|(?:{names}){_ASIDE}(?=:|[ -]+\S*\d)")


_INVOICE_TITLE, _CREDIT_TITLE = _title(_INVOICE), _title(_CREDIT)
_INVOICE_NUMBER, _CREDIT_NUMBER = _number_label(rf"{_INVOICE}|inv\.?|rechn?\.|re\.|rg\.?"), _number_label(_CREDIT)
_BARE_TITLE = re.compile(
    r"(?:(?:(?:tax|vat|commercial|sales|retail|final) )?invoice"
    r"|(?:handels|teil|schluss|abschlags|waren|sammel|miet|bau|kosten)?rechnung(?: bau)?"
    rf"|facture|factuur|factura|fattura|{_CREDIT})(?: (?:invoice|rechnung|facture|selbst ausgestellte rechnung))?"
)
_DOCUMENT_NUMBER = label(rf"(?:document|beleg|dokument)[ -]?{_NO}|{_NO} ?{_OF}documento?")
_BARE_NUMBER = re.compile(rf"^{_NO}(?![a-z])")
_ORDER = re.compile(
    r"(?<![a-z])(?<!sales )(?<!our )(?<!unsere )(?<!notre )(?:(?:purchase |your |customer |for )order"
    r"|p\.? ?o\.?(?=[ :#]|$)|bestell(?:ung)?|ihr auftrag"
    r"|(?:bon de |votre )?commande|inkooporder|uw (?:order|bestelling)|bestelbon|bestelling"
    rf"|pedido|orden de compra|ordine(?: d'acquisto| di acquisto)?|order(?= ?(?:{_NO}|ref|:)))"
    rf"(?:[ -]?(?:{_NO}|reference|ref\.?))?(?![a-z])"
)
_REFERENCE = re.compile(r"(?:[A-Z]{1,4} (?=\d))?[A-Za-z0-9](?:[\w./-]| ?/ ?){0,39}")
_ISSUED = r"(?:issued (?:on|at)|dated?|of|vo[mn]|du|en date du|van|d\.d\.|del?|de fecha|in data)"
_AFTER_REFERENCE = re.compile(rf"$|[,;|(]| [-/|•·(]| {_ISSUED}(?![a-z])| [a-z .-]{{2,30}}:")
_DATE_AFTER_NUMBER = re.compile(rf"\D*\S+(?: \S*\d\S*)?,? +(?:- )?{_ISSUED}[ :]+")
_ISSUE_DATE = label(
    r"(?:invoice|issue|billing|document|credit (?:note|memo)) date|date (?:of (?:issue|invoice)|issued)|issued(?: on)?"
    r"|(?:[a-z]+- und )?(?:rechnungs|beleg|ausstellungs|gutschrifts?|factuur|creditnota)[ -]?datum"
    r"|(?:rechnung|gutschrift) vom"
    r"|date (?:de (?:la )?factur(?:e|ation)|facture|d'emission|de l'avoir)|(?:facture|avoir) du|emise? le"
    rf"|datum factuur|(?:fecha|data) {_OF}(?:factura|emision|expedicion|fattura|emissione|documento)"
)
_BARE_DATE = label("date|datum|fecha|data")
_PLACE = re.compile(r"^(?:fait a )?[a-z][a-z .-]{2,30},(?: (?:den|le|a|il|li)\b)?")
_BEFORE_DATE = re.compile(r"(?:(?:[a-z]{3,10},|le|den|am) )?")


def find_titles(text: Text) -> dict[str, str]:
    """The document's titles, by kind: "invoice" or "credit_note"."""
    titles: dict[str, str] = {}
    first = [cell for cell in text.cells if cell.row.page == text.rows[0].page]
    tallest = max((cell.height for cell in first if _INVOICE_TITLE.match(cell.folded)), default=0)
    for cell in first:
        for kind, pattern in (("credit_note", _CREDIT_TITLE), ("invoice", _INVOICE_TITLE)):
            if pattern.match(cell.folded):
                # An invoice may cite a credit note, but lower down and in no larger type than its title.
                if kind == "invoice" or "invoice" not in titles or cell.height > tallest:
                    titles.setdefault(kind, cell.text)
                break
    if "credit_note" in titles and _SELF_BILLED.search(text.folded):
        titles["invoice"] = titles.pop("credit_note")
    return titles


def is_title(words: str) -> bool:
    """Whether it says "Invoice" or "Credit note", with no more than a number and a date."""
    rest = re.sub(rf"\S*\d\S*|(?<![a-z])(?:{_NO}|{_ISSUED})(?![a-z])", " ", DATE.sub(" ", fold(words)))
    return bool(_BARE_TITLE.fullmatch(" ".join(re.findall(r"[\w']+", rest))))


def is_credit_title(words: str) -> bool:
    return bool(_CREDIT_TITLE.match(fold(words)))


def find_invoice_numbers(text: Text, credit: bool) -> dict[str, Cell]:
    """The candidates under the most telling kind of label. On a credit note, "Invoice no." is the credited one."""
    kinds = (_INVOICE_TITLE, _CREDIT_TITLE)
    titles = [cell for cell in text.cells if any(kind.match(cell.folded) for kind in kinds)]
    near = {each for title in titles for each in (title.beside, *title.column(2)) if each}
    near |= {cell for title in titles if title.row.next for cell in title.row.next.cells}
    bare = [each for each in text.labelled(_BARE_NUMBER) if each[0] in near and not is_table_head(each[0].row)]
    completing = [each for each in bare if titles[0].beside is each[0]]
    named = (each for each in text.labelled(_CREDIT_NUMBER if credit else _INVOICE_NUMBER) if not _of_a_year(each[0]))
    for labelled in ([*completing, *named], text.labelled(_DOCUMENT_NUMBER), bare):
        if found := _references(labelled):
            return found
    # In a row of labels, the bare word "Invoice" heads the number.
    heads = [cell for cell in titles if len(cell.row.cells) > 2 and not re.search(r"\d", cell.row.text)]
    return _references((cell, [cell.below.text]) for cell in heads if cell.below) or _references(
        each for each in text.labelled(_CREDIT_NUMBER) if each[0] in titles[:1]
    )


def find_orders(text: Text) -> list[str]:
    labelled = (each for each in text.labelled(_ORDER) if not is_table_head(each[0].row))
    return list(_references(labelled))


def find_issue_dates(text: Text, numbered: Collection[Cell]) -> list[Printed]:
    """The candidates under the most telling kind of label."""
    sentences = map(_from_here, numbered)
    following = [each[match.end() :] for each in sentences if (match := _DATE_AFTER_NUMBER.match(each))]
    bare = (each for each in text.labelled(_BARE_DATE) if not is_table_head(each[0].row))
    placed = (fold(values[0]) for _, values in text.labelled(_PLACE) if values)
    under_number = (cell.below.folded for cell in numbered if cell.below and len(cell.below.row.cells) == 1)
    return (
        list(_dates([*_values(text.labelled(_ISSUE_DATE)), *following]))
        or list(_dates([*_values(bare), *filter(DATE.fullmatch, placed)]))
        or list(_dates(filter(DATE.fullmatch, under_number)))
    )


def _of_a_year(cell: Cell) -> bool:
    """Whether the cell is a word and a year, as in "Jahresabrechnung 2025"."""
    return bool(re.fullmatch(r"[a-z]+ (?:19|20)\d\d", cell.folded))


def _from_here(cell: Cell) -> str:
    """The rest of its row, and the line on to which that may wrap, without asides."""
    cells = [*cell.row.cells[cell.row.cells.index(cell) :], *cell.column(1)]
    return re.sub(r" \([^)]*\)", "", " ".join(each.folded for each in cells))


def _values(labelled: Iterable[tuple[Cell, list[str]]]) -> list[str]:
    return [fold(value) for _, values in labelled for value in values]


def _dates(values: Iterable[str]) -> Iterator[Printed]:
    for value in values:
        if printed := date_at_start(value) or date_at_start(_BEFORE_DATE.sub("", value, count=1)):
            yield printed


def _references(labelled: Iterable[tuple[Cell, list[str]]]) -> dict[str, Cell]:
    found: dict[str, tuple[str, Cell]] = {}
    for cell, values in labelled:
        for value in values:
            if (match := _REFERENCE.match(value)) and _AFTER_REFERENCE.match(fold(value), match.end()):
                reference = match[0].rstrip("./- ")
                amount = re.fullmatch(r"\d+[.,]\d\d", value)
                if re.search(r"\d", reference) and not amount and not DATE.fullmatch(fold(reference)):
                    found.setdefault(loose(reference), (reference, cell))
    return dict(found.values())
