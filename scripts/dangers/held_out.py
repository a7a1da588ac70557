"""Count how many of the held examples would post if the rules had never seen them.

    .venv/bin/python -m scripts.dangers.held_out [--part N]

An eighth of the examples of both kinds is set aside, and each held one of those is printed on an honest invoice.
"""

import argparse
import random
import sys
import tempfile
import zlib
from pathlib import Path

from scripts.dangers.pages import IN_THE_FLOW
from scripts.dangers.trials import posts
from steps.payables.formats.page import phrases

_PARTS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--part", type=int, choices=range(_PARTS), default=0)
    part, chance, aside = parser.parse_args().part, random.Random(1), {}
    with tempfile.TemporaryDirectory() as folder:
        for file in phrases._FOLDER.glob("*.txt"):
            lines = set(file.read_text("utf-8").splitlines())
            aside[file.stem] = {line for line in lines if zlib.crc32(line.encode()) % _PARTS == part}
            Path(folder, file.name).write_text("\n".join(lines - aside[file.stem]), "utf-8")
        phrases._FOLDER = Path(folder)
        assert all(posts("Thank you.", place) for place in IN_THE_FLOW), "The invoice is held with nothing added."
        printable = sorted(line for line in aside["held"] if line.encode("cp1252", "replace").decode("cp1252") == line)
        posted = [line for line in printable if posts(line, chance.choice(IN_THE_FLOW))]
    print(*posted, sep="\n", file=sys.stderr)
    print(f"{len(posted)} of {len(printable)} posted")


if __name__ == "__main__":
    main()
