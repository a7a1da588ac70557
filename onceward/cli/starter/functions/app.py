"""The entry point: the agents, and who may approve what they do."""

import os

from functions.announce import announce
from onceward import Onceward, default_approvers

editors = os.environ.get("EDITORS") or ",".join(default_approvers())  # A server may have no login name.

app = Onceward([announce], roles={"editors": [name.strip() for name in editors.split(",")]})
