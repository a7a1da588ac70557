"""The amounts on a page that have a known caption beside or above them, and what each caption means."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import takewhile
from typing import Literal, NamedTuple

from steps.payables.formats.page.currencies import SIGN
from steps.payables.formats.page.layout import Cell, Row, Text, fold
from steps.payables.formats.page.lines import is_table_head
from steps.payables.formats.page.numbers import Number, find_numbers

Role = Literal["net", "subtotal", "tax", "gross", "total", "due", "paid", "discount", "charge", "rounding"]

_WORDS = {
    "total": "total totals totaal totale totales totaux summe gesamt gesamtsumme gesamtbetrag gesamtpreis totaalbedrag",
    "final": "grand general generale complessivo endbetrag endsumme rechnungsbetrag rechnungssumme "
    "rechnungsendbetrag gutschriftsbetrag gutschriftbetrag factuurbedrag factuurtotaal eindtotaal",
    "invoice": "invoice rechnung facture factuur factura fattura documento credit credited avoir credito",
    "amount": "amount amounts sum value betrag montant bedrag importe importo cuota price prix prijs",
    "sub": "subtotal sub zwischensumme positionssumme warenwert sous subtotaal subtotale parziale",
    "net": "net netto neto nette nettobetrag nettosumme nettowert nettobedrag gesamtnetto ht htva imponible "
    "imponibile taxable untaxed base basis basisbetrag grondslag",
    "gross": "gross brutto bruttobetrag bruttosumme gesamtbrutto ttc tvac",
    "tax": "tax taxes vat gst hst pst qst cgst sgst igst ust mwst umsatzsteuer mehrwertsteuer steuer steuern "
    "steuerbetrag tva taxe btw omzetbelasting iva igic impuesto impuestos imposta imposte",
    "without": "excl excluding exclusive ex before without pre exkl exklusive ohne vor hors exclusief zonder sin "
    "esclusa senza",
    "with": "incl inc including inclusive included includes with inkl inklusive einschl mit comprise comprises "
    "inclusief con incluido incluidos inclusa compresa",
    "due": "due residual remaining payable pay balance outstanding owing zahlbetrag zahlen zahlender zahlungsbetrag "
    "offener offen falliger restbetrag payer solde reste restant betalen voldoen openstaand pagar pendiente pagare "
    "saldo dovuto",
    "paid": "paid prepaid prepayment payment payments deposit advance received bezahlt gezahlt anzahlung anzahlungen "
    "vorauszahlung acompte acomptes paye regle verse betaald aanbetaling voldaan pagado anticipo acconto pagato",
    "discount": "discount discounts rebate allowance allowances rabatt nachlass sondernachlass abschlag abschlage "
    "remise rabais korting descuento sconto",
    "charge": "shipping freight delivery handling postage carriage surcharge versand versandkosten fracht porto "
    "verpackung zuschlag zuschlage port frais livraison verzendkosten envio portes gastos spedizione trasporto spese",
    "rounding": "rounding rundung arrondi afronding redondeo arrotondamento",
    "": "a abzgl al already and applied at auf aus bereits d da davon de deja del der des di dont du en enthalten "
    "enthaltene erhaltene et for gesetzl gesetzliche gia in la le less n noch nog now of on op over plus reeds s "
    "sales sobre su sur te the this to toutes van von waarvan which ya zu zuzugl zuzuglich zzgl",
}
_MEANING = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}
_NOISE = re.compile(rf"{SIGN}|[\d_]")


def meanings(caption: str) -> list[str | None]:
    """The meaning of each word of the caption that is not a filler. An unknown word gives None."""
    words = fold(_NOISE.sub(" ", caption))
    words = re.sub(r"\b(\w)\.(\w)\b(?:\.(\w)\b)?", r"\1\2\3", words)  # T.V.A. and H.T.
    words = re.sub(r"(?<=montant )du\b|(?<=total )du\W*$", "due", words)
    return [meaning for word in re.findall(r"[^\W\d_]+", words) if (meaning := _MEANING.get(word)) != ""]


def role_of(caption: str) -> Role | None:
    words = meanings(caption)
    said = set(words)
    if None in said:
        openings: dict[str | None, Role] = {"discount": "discount", "charge": "charge"}
        return "tax" if words[0] == "tax" and "%" in caption else openings.get(words[0])
    simple: tuple[Role, ...] = ("rounding", "discount", "charge")
    if others := [role for role in simple if role in said]:
        return None if said & {"tax", "due"} or {"total", "with"} <= said else others[0]
    if "without" in said:
        return "net"
    if "due" in said and words[0] != "tax":
        return "due"
    if "paid" in said:
        return "paid"
    if "tax" in said and not said & {"net", "gross"}:
        return "gross" if "with" in said and said & {"total", "final", "amount", "sub"} and words[0] != "tax" else "tax"
    if "gross" in said:
        return "subtotal" if "sub" in said else "gross"
    if "net" in said:
        return "net"
    if "sub" in said:
        return "subtotal"
    if "final" in said or ("invoice" in said and said & {"total", "amount"}):
        return "gross"
    return "total" if "total" in said else None


class CaptionedAmount(NamedTuple):
    role: Role
    value: Decimal
    sign: str | None
    caption: str
    row: int


def find_entries(text: Text, mark: str | None) -> list[CaptionedAmount]:
    entries = []
    in_head = False
    for row in text.rows:
        # The head of the table of lines may take several rows. Its captions are of columns, not of sums.
        wraps = not re.search(r"\d", row.text) and (in_head or bool(row.next and is_table_head(row.next)))
        if not (in_head := wraps or is_table_head(row)):
            beside = [entry for caption, run in _runs(row, mark) for entry in _entries(caption, run, row)]
            entries += beside or [entry for cell in row.cells for entry in _under(cell, mark)]
    return entries


def _amounts(cell: Cell, mark: str | None) -> list[Number]:
    """The cell's amounts. On a page with no decimal mark, a bare number that ends the cell counts too."""
    numbers = (each for each in find_numbers(cell.text, mark) if not each.percent)
    return [each for each in numbers if each.money or (mark is None and each.end == len(cell.text))]


def _runs(row: Row, mark: str | None) -> Iterator[tuple[str, list[Number]]]:
    """Each caption, with the amounts between it and the next."""
    caption, run = "", list[Number]()
    for cell in row.cells:
        start = 0
        for amount in (*_amounts(cell, mark), None):
            words = cell.text[start : amount.start if amount else None]
            if meanings(words):
                if run:
                    yield caption, run
                caption, run = words, []
            elif not run:
                caption += f" {words}"
            if amount:
                run.append(amount)
                start = amount.end
    if run:
        yield caption, run


def _entries(caption: str, run: list[Number], row: Row) -> Iterator[CaptionedAmount]:
    if (role := role_of(caption)) is None:
        return
    if role in ("total", "gross") and len(run) >= 3 and run[-3].value + run[-2].value == run[-1].value:
        yield _entry("net", run[-3], caption, row)
        yield _entry("tax", run[-2], caption, row)
    if len({each.sign for each in run if each.sign}) > 1:
        yield from (_entry(role, each, caption, row) for each in run)
    else:
        yield _entry(role, run[-1], caption, row)


def _entry(role: Role, amount: Number, caption: str, row: Row) -> CaptionedAmount:
    named = re.search(SIGN, caption)
    return CaptionedAmount(
        role, amount.value, amount.sign or (named[0] if named else None), caption.strip(" :"), row.index
    )


def _under(cell: Cell, mark: str | None) -> Iterator[CaptionedAmount]:
    """A caption above its amount, or above a column of them, as in a table of tax rates."""
    if (role := role_of(cell.text)) is None:
        return
    column = [each[0] for each in takewhile(bool, (_alone(each, mark) for each in cell.column(6)))]
    if not column:
        return
    *parts, last = column
    above = sum((each.value for each in parts), Decimal(0))
    if not parts or above == last.value:
        yield _entry(role, last, cell.text, cell.row)
    elif role in ("net", "tax"):
        yield _entry(role, last._replace(value=above + last.value), cell.text, cell.row)


def _alone(cell: Cell, mark: str | None) -> list[Number]:
    """The cell's amount, if the cell holds nothing else and has no caption to its left."""
    amounts = _amounts(cell, mark)
    before = cell.row.cells[: cell.row.cells.index(cell)]
    if len(amounts) != 1 or meanings(cell.text) or (before and role_of(before[-1].text)):
        return []
    return amounts
