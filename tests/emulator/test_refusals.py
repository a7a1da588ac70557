"""What the engine does not speak is refused by name, never ignored."""

import re

import inngest
import pytest

from tests.support.emulator import UnsupportedError
from tests.support.loopback import eventually

OPTIONS = {
    "batch_events": {"batch_events": inngest.Batch(max_size=2, timeout=1000)},
    "cancel": {"cancel": [inngest.Cancel(event="stop")]},
    "debounce": {"debounce": inngest.Debounce(period=1000)},
    "idempotency": {"idempotency": "event.data.id"},
    "priority": {"priority": inngest.Priority(run="1 + 1")},
    "rate_limit": {"rate_limit": inngest.RateLimit(limit=1, period=1000)},
    "singleton": {"singleton": inngest.Singleton(mode="skip")},
    "timeouts": {"timeouts": inngest.Timeouts(finish=1000)},
    "trigger expression": {"expression": 'event.data.a == "x" || event.data.a == "y"'},
    "u00e9": {"expression": 'event.data.a == "\\u00e9"'},
    "wildcard trigger": {"event": "orders/*"},
    "system event": {"event": "inngest/function.finished"},
    "more than two concurrency limits": {"concurrency": [inngest.Concurrency(limit=1)] * 3},
    "concurrency scope": {"concurrency": [inngest.Concurrency(limit=1, key="event.data.a", scope="env")]},
    "concurrency key": {"concurrency": [inngest.Concurrency(limit=1, key="event.data.a + event.data.b")]},
    "throttle key": {"throttle": inngest.Throttle(limit=1, period=1000, key="event.name")},
}

BODIES = {
    "parallel steps": lambda ctx: ctx.group.parallel((lambda: ctx.step.run("a", int), lambda: ctx.step.run("b", int))),
    "step.invoke": lambda ctx: ctx.step.invoke_by_id("call", function_id="other"),
    "wait expression": lambda ctx: ctx.step.wait_for_event("w", event="x", if_exp="async.data.n > 1", timeout=1000),
}


@pytest.mark.parametrize("feature", OPTIONS)
def test_an_option_is_refused_at_start(emulator, feature):
    emulator.function(**OPTIONS[feature])(lambda ctx: None)
    with pytest.raises(UnsupportedError, match=re.escape(feature)):
        emulator.start()


@pytest.mark.parametrize("feature", BODIES)
def test_a_step_that_is_refused_fails_its_run_and_is_logged(emulator, feature, caplog):
    failures = emulator.endings(emulator.function()(BODIES[feature]), "failed")
    emulator.start()
    emulator.send()
    assert feature in eventually(lambda: failures)[0]["error"]["message"]
    assert feature in caplog.text
