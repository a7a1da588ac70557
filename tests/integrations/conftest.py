"""The frameworks take seconds to import, so only a test that runs imports them."""

import os

import pytest

from tests.support.chat_model import ChatModel


@pytest.fixture(autouse=True)
def _no_telemetry(_no_outside_world):
    for name in [each for each in os.environ if each.startswith(("LANGSMITH_", "LANGCHAIN_", "LOGFIRE_"))]:
        del os.environ[name]
    os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", DO_NOT_TRACK="1")


@pytest.fixture
def model():
    with ChatModel().served() as served:
        yield served
