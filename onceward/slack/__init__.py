"""Approvals, alerts and conversations in Slack. See docs/how-to/slack.md."""

from onceward.slack.config import Slack

__all__ = ["Slack"]
