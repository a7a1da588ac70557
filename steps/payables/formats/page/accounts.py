"""The bank accounts that a page offers."""

import re
from collections.abc import Iterator

from stdnum import iban, numdb

from steps.payables.formats.page.layout import Text, fold, label

_START = re.compile(r"(?<![A-Za-z0-9])(?=(([A-Za-z]{2}) ?\d\d(?:[ .-]{0,3}[A-Za-z0-9]){11,30}))")
_IBAN = re.compile(r"iban(?:[ -]?(?:nr|no|number|code))?")
_OTHER = label(
    r"bank account(?: (?:number|no))?|(?:account|acct|a/c)\.? (?:number|no|#)|konto(?:[ -]?(?:nummer|nr))?"
    r"|(?:bank)?rekening(?:nummer)?|(?:numero|no|n°) de (?:compte|cuenta)|cuenta bancaria|conto corrente"
)
_BANKING = re.compile(r"bank|banque|banc[ao]|sort code|routing|\b(?:aba|blz|bsb|swift|bic)\b")
_DEBITED = re.compile(
    r"your account|ihre[ms]? (?:konto|bankverbindung)|ihre iban|abgebucht|eingezogen|zahlungspflichtig|votre compte"
    r"|prelev|uw rekening|afgeschreven|su cuenta|domicilia|addebit|debited"
)


def is_iban(account: str) -> bool:
    """Whether it has its country's format and the right check digits."""
    # The national checks are left out: they also refuse a bank that is newer than the installed list of banks.
    return iban.is_valid(account, check_country=False)


def looks_like_iban(account: str) -> bool:
    return bool(re.fullmatch(r"[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}", compact := iban.compact(account)) and _length(compact))


def find_accounts(text: Text) -> list[str]:
    """IBANs, with any that is labelled as one and fails the check. Other account numbers only where there is none."""
    accounts = [each for row in text.rows if not _DEBITED.search(row.folded) for each in find_ibans(row.text)]
    for cell, values in text.labelled(_IBAN):
        for value in () if _DEBITED.search(cell.row.folded) else values:
            printed = (
                iban.compact(match[0]) if (match := re.match(r"[A-Z]{2}\d\d(?: ?[A-Z0-9]){8,30}\b", value)) else ""
            )
            if printed and not any(each.startswith(printed[:12]) for each in accounts):
                wrapped = _candidates(" ".join([value, *(each.text for each in cell.column(2) if each.text != value)]))
                accounts.append(next(filter(is_iban, wrapped), printed[: _length(printed) or None]))
    return list(dict.fromkeys(accounts or _other_accounts(text)))


def find_ibans(line: str) -> list[str]:
    return list(filter(is_iban, _candidates(line)))


def _length(account: str) -> int:
    """The length of an IBAN of the account's country, or 0. It tells where an IBAN ends in running text."""
    layout = numdb.get("iban").info(account[:2])[0][1].get("bban")
    return 4 + sum(map(int, re.findall("[0-9]+", layout))) if layout else 0


def _candidates(line: str) -> Iterator[str]:
    return (iban.compact(match[1])[: _length(match[2].upper())] for match in _START.finditer(line))


def _other_accounts(text: Text) -> Iterator[str]:
    """ "Account number" is as often the customer's with the seller, so it counts only among bank details."""
    for cell, values in text.labelled(_OTHER):
        around = " ".join(row.folded for row in text.rows[max(cell.row.index - 2, 0) : cell.row.index + 3])
        if _BANKING.search(around) and not _DEBITED.search(fold(cell.row.text)):
            found = (re.match(r"[A-Z]{0,4}\d[\d -]{4,30}\d\b", value) for value in values)
            yield from (match[0] for match in found if match)
