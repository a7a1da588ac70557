"""A small agent that pays, for rehearsing a change of prompt with a real model. See docs/explanation/real-models.md."""

import os

from onceward import Agent, Approval, Keyed, Onceward, tool


@tool(effect=Keyed(), approval=Approval("finance", when=lambda ctx, args: args.cents > 4500))
def refund(order: str, cents: int) -> str:
    """Pay a refund to the customer."""
    return f"Refunded {cents} cents."


clerk = Agent(
    "clerk",
    instructions=f"You handle refunds. Call refund, then confirm in one sentence. {os.environ['REFUND_POLICY']}",
    tools=[refund],
    max_turns=6,
)
app = Onceward([clerk], roles={"finance": ["ana"]})
