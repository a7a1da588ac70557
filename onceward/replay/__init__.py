"""Play recorded runs against today's code or another model, and see what would differ. No tool runs."""

from onceward.replay.comparison import ReplayReport, RunReplay, WriteDiff
from onceward.replay.runs import ReplayError, replay, replay_test

__all__ = ["ReplayError", "ReplayReport", "RunReplay", "WriteDiff", "replay", "replay_test"]
