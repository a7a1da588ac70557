"""Run by the first release's code: leaves batches at each kind of wait, and prints their ids."""

import json
import os
import sys
from pathlib import Path

from functions.app import app


def start(name, upload=False):
    folder = Path(sys.argv[1], name)
    files = {each.name: each.read_bytes() for each in folder.iterdir()} if upload else None
    runs[name] = app.start("payables", str(folder), files=files, actor="clerk").wait(120)
    return runs[name]


def held(run):
    return {request.args["bill"]["file"]: request for request in run.wait(120).approvals()}


runs = {}
with app:
    held(run := start("reopened"))["a.xml"].deny(actor="ana")
    run.wait(120).steer("Again", actor="clerk")
    run.wait(120)

    held(run := start("holds"))["edited.xml"].approve(actor="ana", args={"bill": {"order_reference": "PO-8"}})
    held(run)["denied.xml"].deny(actor="ana")
    run.wait(120).steer("Match again", actor="clerk")
    held(run)["scan.pdf"].approve(actor="ana", args={"bill": {"number": "S-1"}})
    run.wait(120)

    start("upload", upload=True)

    for name in ("unsaved", "cancelled"):
        run = start(name)
        os.environ["ONCEWARD_PAYABLES_XERO_DATES"] = "soon"
        held(run)["a.xml"].approve(actor="ana")
        run.wait(120)
        del os.environ["ONCEWARD_PAYABLES_XERO_DATES"]
    run.cancel()
    run.wait(120)
    print(json.dumps({name: run.id for name, run in runs.items()}))
