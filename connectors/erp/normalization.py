"""Normalized forms of names and numbers, for comparing them."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(4096)
def loose(text: str) -> str:
    """Only letters and digits, in one case: "RE-2026/07" is "re 2026 07", and "Acme B.V." is "ACME BV"."""
    return "".join(each for each in strict(text) if each.isalnum()) or strict(text)


def strict(text: str) -> str:
    """Without case, spaces or invisible characters. Punctuation stays, since orders 1-23 and 12-3 may both exist."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(each for each in folded if each.isprintable() and not each.isspace())


def line_key(text: str) -> str:
    """Lines "00010" and "10.0" are line 10: some systems pad the number, and spreadsheets strip it or add a decimal."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", strict(text)).lstrip("0") or "0"
