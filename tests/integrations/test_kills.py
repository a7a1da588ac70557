import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/bench/kills.py"


@pytest.mark.slow
def test_killed_just_after_paying_a_caller_pays_twice_only_without_onceward():
    report = subprocess.run([sys.executable, SCRIPT, "--trials", "1"], capture_output=True, text=True, check=False)
    assert report.returncode == 0, report.stderr
    frameworks = ["Pydantic AI", "LangGraph", "OpenAI Agents"]
    ours = ["app.call", "workflow", "Pydantic AI in a run", *frameworks]
    assert report.stdout.splitlines() == [
        *(f"{name}: paid twice 0 of 1; unknown 1" for name in ours),
        *(f"{name} alone: paid twice 1 of 1; completed 1" for name in frameworks),
    ]
