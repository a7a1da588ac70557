"""The Onceward app, with its ledger, the shop and the bank in one folder."""

from pathlib import Path

from onceward import Onceward

from .lost_parcel import lost_parcel
from .shop import open_shop

home = Path(".onceward/refunds")
shop = open_shop(home)
app = Onceward([lost_parcel], deps=shop, roles={"finance": ["ana"]}, home=home)
