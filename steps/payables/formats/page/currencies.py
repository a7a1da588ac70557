"""Which currency a page means."""

import re
from collections.abc import Iterable

from steps.payables.formats.page.layout import Text, label

_CODES = (
    "EUR|USD|GBP|CHF|CAD|AUD|NZD|SGD|HKD|JPY|CNY|INR|SEK|NOK|DKK|ISK|PLN|CZK|HUF|RON|BGN|TRY|BRL|MXN|ARS|CLP|COP"
    "|ZAR|AED|SAR|ILS|KRW|THB|MYR|IDR|PHP|TWD|MAD|XOF|XPF|UAH"
)
_SIGNS = {
    **dict.fromkeys(["€", "Euro", "Euros", "euro", "euros", "EURO", "EUROS", "Eur", "eur"], "EUR"),
    **{"£": "GBP", "₹": "INR", "zł": "PLN", "Kč": "CZK", "US$": "USD", "C$": "CAD", "CA$": "CAD", "A$": "AUD"},
    **{"AU$": "AUD", "NZ$": "NZD", "S$": "SGD", "HK$": "HKD", "R$": "BRL", "MX$": "MXN"},
}
SIGN = rf"(?:(?<![A-Za-z])(?:{_CODES}|[Ee]uros?|EUROS?|[Ee]ur|zł|Kč|kr\.?|Rs\.?|Fr\.)(?![A-Za-z])"
SIGN += r"|(?<![A-Za-z])(?:US|CA?|AU?|NZ|S|HK|R|MX)\$|[€£$¥₹])"

_ANY = re.compile(SIGN)
_LABEL = label(
    r"(?:invoice )?currency|(?:rechnungs|beleg)?wahrung|devise|monnaie|valuta|munteenheid|moneda|divisa"
    r"|(?:all )?(?:amounts|prices) (?:are )?in|(?:alle )?(?:betrage|preise|bedragen) in|montants (?:exprimes )?en"
    r"|importes en|importi in"
)
# Signs that several currencies share, and the codes that can settle each.
_SHARED = {
    "$": {"USD", "CAD", "AUD", "NZD", "SGD", "HKD", "MXN", "ARS", "CLP", "COP", "TWD"},
    "¥": {"JPY", "CNY"},
    "kr": {"SEK", "NOK", "DKK", "ISK"},
    "Rs": {"INR"},
    "Fr": {"CHF"},
}
US_ADDRESS = re.compile(
    r"\b[A-Z][A-Za-z]+,? (?!DE \d{5} [A-Z][a-z])[A-Z]{2},? \d{5}(?:-\d{4})?\b|United States|\bUSA\b"
)
_OTHER_DOLLARS = re.compile(
    r"\b(?:canada|australia|new zealand|singapore|hong kong|mexico|argentina|chile|colombia|taiwan|[ghq]st|abn|rfc)\b"
)


def code_of(sign: str | None) -> str | None:
    """The currency code of a sign, or None if several currencies share the sign."""
    return _SIGNS.get(sign or "") or (sign if sign and re.fullmatch(_CODES, sign) else None)


def stated_currencies(text: Text) -> set[str]:
    """The currencies that stand under a label such as "Currency"."""
    values = (_ANY.match(value) for _, values in text.labelled(_LABEL) for value in values)
    return {code for match in values if match and (code := code_of(match[0]))}


def currencies_meant(text: Text, signs: Iterable[str] = ()) -> set[str]:
    """The currencies that `signs`, or else all the page's signs, stand for. An unclear sign is returned as it is."""
    everywhere = set(_ANY.findall(text.whole)) - {"Fr."}  # Also "Frau" and "Friday".
    codes = set(filter(None, map(code_of, everywhere)))
    meant = set()
    for sign in set(signs) or everywhere:
        if code := code_of(sign):
            meant.add(code)
        elif named := codes & _SHARED[sign.rstrip(".")]:
            meant |= named
        elif sign == "$" and US_ADDRESS.search(text.whole) and not _OTHER_DOLLARS.search(text.folded):
            meant.add("USD")
        elif sign.startswith("Rs") and re.search(r"\b(?:india|gstin)\b", text.folded):
            meant.add("INR")
        else:
            meant.add(sign)
    return meant
