"""python -m scripts.chaos [--engine inngest] [--without fencing]. Exits 1 on a violation, or if time ran out."""

import argparse
import json
import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path

from scripts.chaos.sabotage import SABOTAGES
from scripts.chaos.trial import run_trial
from tests.support.processes import bare_environment


def main():
    parser = argparse.ArgumentParser(prog="python -m scripts.chaos", description="See docs/explanation/chaos.md.")
    parser.add_argument("--engine", choices=["local", "inngest"], default="local")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=_positive, default=1000, help="at least so many, and one of each kind")
    parser.add_argument("--effects", type=_positive, default=10_000, help="at least so many")
    parser.add_argument("--minutes", type=_positive, default=30, help="stop dealing faults after this long")
    parser.add_argument("--without", choices=SABOTAGES, help="take a safeguard out of the workers")
    parser.add_argument("--until-repeated", action="store_true", help="stop at the first call that is booked twice")
    parser.add_argument("--json", action="store_true")
    options = vars(parser.parse_args())
    as_json, folder = options.pop("json"), Path(tempfile.mkdtemp(prefix="onceward-chaos-"))
    _forget_own_settings(folder)
    logging.basicConfig(filename=folder / "desk.log", format="%(created).3f %(message)s")
    report = run_trial(folder, **options)
    print(json.dumps(report, indent=2) if as_json else "\n".join(_lines(report)))
    if any(report["violations"].values()):
        sys.exit(f"The faults in order (desk.log), the workers' logs and every run's facts are in {folder}.")
    shutil.rmtree(folder)
    if not report["reached its size"]:
        sys.exit("Time ran out before the trial reached its size. Raise --minutes.")


def _positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("give 1 or more")
    return number


def _forget_own_settings(folder):
    """No setting or `.env` of the developer's may point the trial at something real."""
    binary = os.environ.get("INNGEST_BIN")
    kept = bare_environment() | (
        {"INNGEST_BIN": str(Path(shutil.which(binary) or binary).absolute())} if binary else {}
    )
    os.environ.clear()
    os.environ.update(kept)
    os.chdir(folder)


def _lines(report):
    yield f"{report['engine']} engine, seed {report['seed']}, {report['seconds']} s"
    for heading in ("runs", "outside calls", "effects", "of them undos", "faults", "people"):
        yield f"\n{sum(report[heading].values()):7,} {'acts of people' if heading == 'people' else heading}"
        yield from (f"{count:11,} {name}" for name, count in report[heading].items())
    yield ""
    for name, cases in report["violations"].items():
        yield f"{len(cases):7,} {name}"
        yield from (f"          {case}" for case in cases[:5])


if __name__ == "__main__":
    main()
