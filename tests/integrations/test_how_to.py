import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/how-to/frameworks.md"
SHARED, *EXAMPLES = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("code", EXAMPLES, ids=range(1, len(EXAMPLES) + 1))
def test_an_example_refunds_after_approval_and_tells_its_model(code, model, monkeypatch):
    import agents

    agents.set_default_openai_api("chat_completions")
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    model.turns = [("refund", {"ticket": "T-1", "cents": 900})]
    names = {"__name__": "example"}
    exec(SHARED + code, names)
    names["app"].close()
    assert names["app"].verify().faults == []
    (told,) = model.told
    assert "Refunded 900 cents." in told
