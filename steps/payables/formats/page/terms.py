"""Payment terms, and the due date that follows from them."""

import re
from contextlib import suppress
from datetime import date, timedelta

from steps.payables.formats.page.dates import DATE, Printed, find_dates
from steps.payables.formats.page.layout import Text, fold, label
from steps.payables.formats.page.lines import is_table_head

DISCOUNT = re.compile(r"skonto|discount|escompte|korting|descuento|sconto|\d ?% ?(?:abzug|nachlass)")
DAYS = re.compile(
    r"\bnet ?(\d{1,3})\b(?![.,]\d| ?%)"
    r"|(?<![\d.,])(\d{1,3})\)? ?(?:calendar |kalender)?(?:days?|tagen?|jours|dagen|dias|giorni|gg)\b"
)
_AT_ONCE = re.compile(
    r"\b(?:(?:up)?on receipt|immediate(?:ly)?|sofort|a reception|comptant|per direct|al contado|a vista)\b"
)
# The days then run from something other than the invoice's date.
_OTHER_START = re.compile(
    r"month|eom|prox|monat|mois|maand|\bmes|f\.?m\b|recei|deliver|accept|erhalt|eingang|liefer|abnahme|recep|livraison"
    r"|ontvangst|levering|entrega|ricev|consegna|\d/\d+ ?(?:d|t|j|g)"
)
_TERMS = label(
    r"(?:payment )?terms(?: of payment)?(?! (?:and|&|of))|zahlungs(?:bedingung(?:en)?|ziel|frist|konditionen)"
    r"|(?:conditions?|delai) de (?:paiement|reglement)|betalings(?:termijn|voorwaarden|conditie)"
    r"|(?:condiciones|plazo) de pago|(?:condizioni|termini) di pagamento"
)
_DUE = label(
    r"(?:payment |invoice )?due(?: (?:date|on|by))?|date due|pay(?:able|ment)? (?:by|before)"
    r"|fallig(?:keit(?:sdatum)?| am| bis)?|zahlbar bis(?: zum)?|zahlungs(?:ziel|termin)|(?:date d')?echeance(?: le)?"
    r"|date limite de (?:paiement|reglement)(?: le)?|verval(?:datum|dag)|(?:fecha de )?vencimiento"
    r"|(?:data (?:di )?)?scadenza"
)
_PAY = re.compile(
    r"\b(?:pay|due\b|remit|zahlbar|zahlung|fallig|uberweis|paiement|regle|beta+l|voldoen|pag[ao]|net ?\d)"
)
_CLAUSE = re.compile(r"(?<!\d),|,(?!\d| ?(?:19|20)\d\d)|;| or | oder |(?<=[a-z]{3})\. |(?=\bnet \d)")
_BY = re.compile(r"\b(?:by|before|due(?: on)?|later than|bis(?: zum| spatestens)?|avant le|voor|antes del|entro il) +$")


def find_terms(text: Text) -> str | None:
    """The payment terms: the text under their label, or else the first words that set a time to pay."""
    labelled = (value for cell, values in text.labelled(_TERMS) if not is_table_head(cell.row) for value in values)
    sentences = (
        sentence
        for cell in text.cells
        for sentence in re.split(r"(?<=[a-z]{3}\.) ", cell.text)
        if _PAY.search(fold(sentence))
    )
    return next((each[:500] for each in (*labelled, *sentences) if _sets_a_time(fold(each))), None)


def find_due_dates(text: Text, terms: str | None) -> set[Printed]:
    values = (fold(value) for _, values in text.labelled(_DUE) for value in values)
    labelled = {printed for value in values if DATE.match(value) for printed in list(find_dates(value))[:1]}
    return labelled or set(find_dates(_in_full(terms)))


def days_to_pay(terms: str | None) -> int | None:
    """The days to pay from the invoice's date, if the terms give one such period for the whole amount."""
    words = _in_full(terms)
    days = {int(net or other) for net, other in DAYS.findall(words)}
    if not days:
        return 0 if _AT_ONCE.search(words) else None
    return days.pop() if len(days) == 1 and not _OTHER_START.search(words) else None


def due_by(terms: str | None, issued: date) -> date | None:
    """The due date, if the terms name the day or a period from which it follows."""
    if named := {day for printed in find_dates(_in_full(terms)) for day in printed.readings}:
        named = {day for day in named if (day - issued).days == days_to_pay(terms)} or named
        return named.pop() if len(named) == 1 else None
    with suppress(OverflowError):
        return None if (days := days_to_pay(terms)) is None else issued + timedelta(days)
    return None


def _sets_a_time(words: str) -> bool:
    dated = any(_BY.search(words[: match.start()]) for match in DATE.finditer(words))
    return bool(dated or DAYS.search(words) or _AT_ONCE.search(words))


def _in_full(terms: str | None) -> str:
    """The terms without the clauses that offer a discount for paying sooner."""
    clauses = _CLAUSE.split(fold(terms or ""))
    return ",".join(each for each in clauses if not DISCOUNT.search(each) and "%" not in each)
