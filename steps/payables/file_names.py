"""The names that the files of a folder, a zip or an e-mail get in a run's workspace."""

import os
import re
import unicodedata
from collections.abc import Iterable
from itertools import count

OUTPUTS = "out"
"""The folder of the workspace in which a batch saves its own files."""
REPORT = f"{OUTPUTS}/report.csv"

_OUR_OWN = re.compile(rf"{OUTPUTS}/(?:report|xero-bills-[^/]*)\.csv")
_CLUTTER = re.compile(r"\.ds_store|\._.*|\.localized|thumbs\.db|desktop\.ini|~\$.*|\.~lock\..*", re.IGNORECASE)
_LONGEST_NAME = 240
_LONGEST_PATH = 900


def is_clutter(path: str) -> bool:
    """Whether it is a file that a file manager or an office suite leaves beside the real ones."""
    return bool(_CLUTTER.fullmatch(path.rpartition("/")[2]))


def is_hidden(path: str) -> bool:
    return path.rpartition("/")[2].startswith(".")


def is_output(path: str) -> bool:
    return bool(_OUR_OWN.fullmatch(path))


def free_path(parts: Iterable[str], taken: set[str], *, below: str = "") -> str:
    """Choose an unused path that a workspace accepts, and add it to `taken`. No part can escape its folder."""
    *folders, name = [_plain(each) for each in parts if each not in ("", ".", "..")] or ["unnamed"]
    folder = below + "".join(f"{each}/" for each in folders)
    folder = folder if len((folder + name).encode()) <= _LONGEST_PATH else below
    paths = (f"{folder}({n}) {name}" if n > 1 else folder + name for n in count(1))
    taken.add(path := next(each for each in paths if each not in taken))
    return path


def _plain(name: str) -> str:
    name = unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))
    name = re.sub(r"[\x00-\x1f\x7f-\x9f\\]", "_", name)
    return name if len(name.encode()) <= _LONGEST_NAME else name[-60:]
