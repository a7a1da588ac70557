"""Finds an alert's runbook in a folder of Markdown or text files. A link in an alert is never followed."""

import math
import re
from collections import Counter
from pathlib import Path

from pydantic import BaseModel

from onceward import ToolError, redact
from steps.incidents.setup import Setup

_MAX_BYTES = 2**20


class Runbook(BaseModel):
    file: str
    exact: bool
    """It is named after the alert or its link. Otherwise its name only resembles the alert's."""
    text: str


def words_of(name: str) -> list[str]:
    """KubePodCrashLooping gives kube, pod, crash and looping."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_a-zA-Z]+", name)]


def runbook_for(setup: Setup, name: str, url: str = "", limit: int = 8000) -> Runbook | None:
    if setup.runbooks is None:
        return None
    folder = setup.folder / Path(setup.runbooks).expanduser()
    if not folder.is_dir():
        raise ToolError(f"There is no folder of runbooks at {folder}.")
    files = [
        x
        for x in sorted(folder.rglob("*"))
        if x.suffix.lower() in (".md", ".markdown", ".txt") and setup.is_own_file(x)
    ]
    by_name = {"".join(words_of(each.stem)): each for each in files}
    linked = Path(re.split("[?#]", url)[0]).stem
    exact = next((by_name[key] for each in (linked, name) if (key := "".join(words_of(each))) in by_name), None)
    if (path := exact or _nearest(files, name)) is None:
        return None
    if path.stat().st_size > _MAX_BYTES:
        raise ToolError(f"The runbook {path.name} is over 1 MiB. Split it.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError:
        raise ToolError(f"The runbook {path.name} is not UTF-8 text. Save it as UTF-8.") from None
    text = re.sub(r"\A---\n.*?\n---\n", "", text, flags=re.DOTALL)
    text = redact(re.sub(r"\n\s*\n", "\n", text).strip(), limit)
    return Runbook(file=path.relative_to(folder).as_posix(), exact=exact is not None, text=text)


def _nearest(files: list[Path], name: str) -> Path | None:
    """Find the file whose name best matches `name`, weighting rare words. None if the match is poor."""
    stems = {path: {word[:4] for word in words_of(path.stem)} for path in files}
    counts = Counter(stem for each in stems.values() for stem in each)
    wanted = {word[:4] for word in words_of(name)}

    def weight(some: set[str]) -> float:
        return sum(math.log(1 + len(files) / counts[stem]) for stem in some)

    shares = {path: weight(each & wanted) / weight(each) for path, each in stems.items() if each}
    best = max(shares, key=lambda path: shares[path], default=None)
    return best if best and shares[best] >= 0.6 else None
