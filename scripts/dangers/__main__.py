"""Count the wrong postings among generated pages with a danger, and the holds among honest ones.

    .venv/bin/python -m scripts.dangers [WORDINGS.toml ...] [--seed N] [--places N] [--verbose]

Each danger is added to an invoice that posts without it, so that a hold is owed to the danger alone. Exits 1 if one
posts, or if an honest invoice posts with a wrong value.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from scripts.dangers.trials import WORDINGS, dangerous, honest, load


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("wordings", type=Path, nargs="*", default=WORDINGS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--places", type=int, default=4, help="in how many places each wording is tried")
    parser.add_argument("--honest", type=int, default=200, help="how many honest invoices are made")
    parser.add_argument("--verbose", action="store_true", help="also say why each honest invoice is held")
    options, wrong = parser.parse_args(), 0
    for path in options.wordings:
        wordings, counts = load(path), Counter[tuple[str, str]]()
        for trial in (
            *dangerous(wordings, options.seed, options.places),
            *honest(wordings, options.seed, options.honest),
        ):
            counts[trial.kind, trial.outcome] += 1
            if trial.outcome == "wrong" or (options.verbose and (trial.kind, trial.outcome) == ("honest", "held")):
                print(f"  {trial.outcome}: {trial.kind}, {trial.what}", *trial.holds)
        for kind in dict.fromkeys(kind for kind, _ in counts):
            print(f"{path.stem}, {kind}:", ", ".join(f"{counts[kind, x]} {x}" for x in ("wrong", "held", "right")))
        posted = sum(count for (_, outcome), count in counts.items() if outcome == "wrong")
        dangers = sum(count for (kind, _), count in counts.items() if kind != "honest")
        print(f"{path.stem}: {posted} wrong postings, with {dangers} dangers and {options.honest} honest invoices")
        wrong += posted
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
