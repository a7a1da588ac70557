"""What a person may have meant by a number or a date. None is guessed: text with two readings gives both."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from datetime import date

_MONTHS = (
    "january januar janvier enero",
    "february februar fevrier febrero",
    "march marz maerz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august aout agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember decembre diciembre",
)
_LONGEST = 900


def numbers_meant(typed: str, units: Collection[str] = ()) -> list[str]:
    """List each reading as plain digits: "1.234,50 €" is ["1234.50"], and "1.080" is ["1080", "1.080"].

    A currency's sign is passed over, and so is one of `units`, such as "EUR".
    """
    if len(text := typed.strip()) > _LONGEST:
        return []
    if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?[eE][-+]?[0-9]{1,3}", text):
        return [text]
    for unit in units:
        text = re.sub(rf"^{re.escape(unit)}|{re.escape(unit)}$", "", text, flags=re.IGNORECASE)
    text = "".join(" " if unicodedata.category(each) in ("Sc", "Zs") else each for each in text)
    text = re.sub("[\u2212\u2013]", "-", text).replace("\u2019", "'").strip()
    text = re.sub(r"(?<=[0-9])([.,])--?$", r"\g<1>00", text)  # "12,-" is a round sum, not a credit.
    negative = re.fullmatch(r"-([^-]+)|([^-]+)-|\((.+)\)", text)
    text = next(filter(None, negative.groups())) if negative else text.removeprefix("+")
    readings = (_with_decimal_mark(text.strip(), mark) for mark in ",.")
    found = sorted(set(filter(None, readings)), key=lambda each: "." in each)
    return [f"-{each}" if negative else each for each in found]


def _with_decimal_mark(text: str, mark: str) -> str | None:
    whole, _, fraction = text.partition(mark)
    # In threes, or in twos before the last three, as in India.
    grouped = re.fullmatch(r"[1-9][0-9]{0,2}([., '])(?:(?:[0-9]{3}\1)*|(?:[0-9]{2}\1)*)[0-9]{3}", whole)
    if not (whole or fraction) or not re.fullmatch("[0-9]*", fraction if grouped else whole + fraction):
        return None
    digits = re.sub("[^0-9]", "", whole).lstrip("0") or "0"
    return f"{digits}.{fraction}" if fraction else digits


def dates_meant(typed: str) -> list[date]:
    """ "3 Mar 26" is one day, and "02/03/2026" either of two. With points, as in "2.3.2026", the day comes first."""
    text = unicodedata.normalize("NFKD", typed[:_LONGEST].strip().lower())
    text = "".join(each for each in text if not unicodedata.combining(each))
    text = re.sub(r"(?<=[0-9])(st|nd|rd|th|er)\b|\b(of|de)\b", " ", text)
    if compact := re.fullmatch("((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})", text):
        text = "-".join(compact.groups())
    parts = re.findall("[0-9]+|[a-z]+", text)
    if len(parts) != 3 or not re.fullmatch("[0-9a-z ,./-]+", text):
        return []
    if len(parts[0]) == 4 and parts[0].isdecimal():
        orders = ["ymd"]
    elif re.fullmatch(r"[0-9]+\. ?[0-9]+\. ?[0-9]+\.?", text) or parts[1].isalpha():
        orders = ["dmy"]
    else:
        orders = ["dmy", "mdy", *(["ymd"] if "-" in text else [])]
    found = (_date(**dict(zip(order, parts, strict=True))) for order in orders)
    return list(dict.fromkeys(filter(None, found)))


def _date(y: str, m: str, d: str) -> date | None:
    named = [n for n, names in enumerate(_MONTHS, 1) if len(m) >= 3 and any(x.startswith(m) for x in names.split())]
    with suppress(ValueError, OverflowError):
        year = int(y) + (0 if len(y) == 4 else 2000 if int(y) < 69 else 1900)
        return date(year, named[0] if len(named) == 1 else int(m), int(d)) if len(y) in (2, 4) else None
    return None


def date_in_words(day: date) -> str:
    return f"{day.day} {_MONTHS[day.month - 1].split()[0].capitalize()} {day.year}"
