import pytest

from onceward import Approval, Keyed, Read, tool


class Shop:
    """Tools that count their calls, so that a test can tell that none ran."""

    def __init__(self):
        self.ran = []

    def order(self, **options):
        @tool(effect=Read(), **options)
        def order(number: str) -> dict:
            """Look up an order."""
            self.ran.append("order")
            return {"number": number, "cents": 900}

        return order

    def refund(self, above=None, **options):
        if above is not None:
            options["approval"] = Approval("finance", when=lambda ctx, args: args.cents > above)

        @tool(**{"effect": Keyed()} | options)
        def refund(number: str, cents: int) -> dict:
            """Refund an order."""
            self.ran.append("refund")
            return {"id": f"re_{number}", "cents": cents}

        return refund

    def mail(self):
        @tool(effect=Keyed(), repeatable=True)
        def mail(text: str) -> None:
            """Write to the customer."""
            self.ran.append("mail")

        return mail


@pytest.fixture
def shop():
    return Shop()
