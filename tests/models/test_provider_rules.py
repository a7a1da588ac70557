"""Rules that only some providers, or some of their models, have."""

from typing import NamedTuple

import jsonschema
import pytest

from onceward import Read, tool
from onceward.models import Message, Reply, Result, ToolCall, ToolSpec, call
from tests.support.providers import Say
from tests.support.providers.turns import answered, turn

GO = Message("Go")
CODE = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {"code": "1"}}
RAN = {"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": {}}
LIVE = {"id": "container_1", "expires_at": "2999-01-01T00:00:00Z"}
EXPIRED = {"id": "container_1", "expires_at": "2020-01-01T00:00:00Z"}


@pytest.mark.parametrize(
    ("id", "older"),
    [
        ("anthropic.claude-3-7-sonnet-20250219-v1:0", True),
        ("us.anthropic.claude-sonnet-4-20250514-v1:0", True),
        ("global.anthropic.claude-opus-4-6-v1", True),
        ("arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc", True),
        ("global.anthropic.claude-opus-4-7", False),
        ("global.anthropic.claude-sonnet-5", False),
    ],
)
def test_bedrock_gets_an_api_version_that_the_model_takes(stand_in, id, older):
    provider = stand_in("bedrock")
    assert provider.model(id).reply(turn()).text == "Done"
    assert (provider.requests[0].body["anthropic_version"] == "bedrock-2023-05-31") == older


@pytest.mark.parametrize(
    ("blocks", "container", "given", "sent"),
    [
        ([CODE], LIVE, None, "container_1"),
        ([CODE], EXPIRED, None, "container_1"),
        ([CODE, RAN], LIVE, None, "container_1"),
        ([CODE, RAN], EXPIRED, None, None),
        ([CODE], LIVE, {"skills": []}, {"skills": [], "id": "container_1"}),
    ],
)
def test_claudes_container_goes_back_while_it_is_of_use(stand_in, blocks, container, given, sent):
    provider = stand_in("anthropic", Say(calls=call("pay"), thinking="Sum", blocks=blocks, container=container))
    model = provider.model(options={"container": given})
    model.reply(turn(GO, *answered(model, model.reply(turn()))))
    assert [each.body.get("container") for each in provider.requests] == [given, sent]


def test_a_paused_turn_is_resumed_in_its_container(stand_in):
    provider = stand_in("anthropic", Say(blocks=[CODE], container=LIVE, stop="pause_turn"), Say("2", blocks=[RAN]))
    assert provider.model().reply(turn()).text == "2"


class Point(NamedTuple):
    x: float
    label: str


@pytest.mark.parametrize("kind", ["openai", "compatible"])
def test_every_array_in_a_schema_has_items_and_takes_the_same_values(stand_in, kind):
    @tool(effect=Read())
    def draw(default: tuple[int, int], path: list[Point] | None) -> None:
        """Draw."""

    foreign = {
        "bare": {"type": ["array", "null"]},
        "old": {"type": "array", "items": [{"type": "string"}]},
        "closed": {"type": "array", "prefixItems": [{"type": "string"}], "items": False},
        "shape": {"type": "object", "default": {"type": "array"}},
    }
    provider = stand_in(kind)
    provider.model().reply(
        turn(tools=[ToolSpec("draw", "", draw.schema), ToolSpec("mcp", "", {"properties": foreign})])
    )
    ours, theirs = (each.get("function", each)["parameters"] for each in provider.requests[0].body["tools"])
    takes = jsonschema.Draft202012Validator(ours).is_valid
    assert takes({"default": [1, 2], "path": [[0.5, "a"]]})
    assert not takes({"default": [1, 2], "path": [["a", 0.5]]})
    takes = jsonschema.Draft202012Validator(theirs).is_valid
    assert takes({"bare": [1, "a"], "old": ["a", 1], "closed": ["a"]})
    assert not takes({"closed": ["a", "b"]})
    assert theirs["properties"]["shape"] == foreign["shape"]


def test_gemini_takes_another_models_calls_and_gets_its_own_signatures_back(stand_in):
    provider = stand_in("compatible", Say(calls=ToolCall("pay", {}, "own"), quirks=["signed_calls"]))
    model = provider.model("gemini-3-pro")
    before = [GO, Reply(calls=(ToolCall("pay", {}, "c1"),), model="another"), Result("c1", "pay", {}, "done", "Paid")]
    model.reply(turn(*before, *answered(model, model.reply(turn(*before)))))
    assert "signed-own" in str(provider.requests[1].messages[3].wire)
    provider.model().reply(turn(*before))
    assert "extra_content" not in str(provider.requests[2].body)


@pytest.mark.parametrize("reason", ["content_filter: PROHIBITED_CONTENT", "RECITATION"])
def test_geminis_filters_are_refusals_that_give_their_reason(stand_in, reason):
    reply = stand_in("compatible", Say(stop=reason)).model().reply(turn())
    assert (reply.stop, reply.text) == ("refused", reason)
