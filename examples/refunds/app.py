"""The service, with its ledger, the shop and the bank in one folder."""

from pathlib import Path

from onceward import Onceward

from .bank import Bank
from .lost_parcel import build_workflow
from .shop import open_shop

home = Path(".onceward/refunds")
home.mkdir(parents=True, exist_ok=True)

app = Onceward(
    [build_workflow(open_shop(home / "shop.db"), Bank(home / "bank.db"))],
    roles={"finance": ["ana"]},
    home=home,
)
