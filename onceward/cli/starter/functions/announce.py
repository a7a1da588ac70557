"""An agent that posts its input to a notice board. It is a workflow, driven by code, so it needs no API key."""

from onceward import CallError, Flow, workflow
from steps import notices


@workflow(tools=[notices.count_notices, notices.post_notice])
async def announce(flow: Flow, text: str) -> str:
    """Posts a notice, once an editor approves."""
    flow.say(f"Notices so far: {await flow.call(notices.count_notices)}.")
    try:
        number = await flow.call(notices.post_notice, text)  # This may wait for days, and outlive the process.
    except CallError as error:
        return f"The notice was not posted. {error.result.error}"
    return f"Posted as notice {number}."
