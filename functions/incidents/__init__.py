"""The incidents agent: one run for each problem, from the first alert to the timeline.

Code tracks the alerts, gathers the first evidence and sees a remedy through. Judgement is left to a child run.
"""

from functions.incidents.investigator import investigator
from functions.incidents.plan import plan
from functions.incidents.webhooks import WEBHOOKS
from onceward import Agent, sleep
from onceward.models import FunctionModel
from steps.incidents.alerts import alert_file, alert_title, read_alert
from steps.incidents.remediation import apply_remedy, check_signal, undo_remedy
from steps.incidents.setup import ON_CALL, on_call
from steps.incidents.survey import survey

incidents = Agent(
    "incidents",
    description="Investigates an alert, proposes a listed remedy, checks that it helped and leaves a timeline.",
    title=alert_title,
    model=FunctionModel(plan),
    tools=[read_alert, survey, investigator, apply_remedy, undo_remedy, check_signal, sleep],
    upload=alert_file,
    webhooks=WEBHOOKS,
    max_turns=None,
)


def responders(tenant: str, role: str) -> list[str]:
    """List the members of the on-call role, for `Onceward(roles=...)`."""
    return on_call() if role == ON_CALL else []
