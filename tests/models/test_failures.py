import json
import socket
import time
import traceback
from email.utils import formatdate

import pytest
from werkzeug.wrappers import Response

from onceward.models import ModelError, OpenAICompatibleModel
from tests.support.loopback import HOST, serve
from tests.support.providers import Fail, Say
from tests.support.providers.turns import turn

MEANINGS = {
    "rate_limit": ("transient", "cannot answer now"),
    "overloaded": ("transient", "cannot answer now"),
    "server_error": ("transient", "cannot answer now"),
    "overflow": ("overflow", "too long"),
    "bad_request": ("fatal", "Check the model's options"),
    "quota": ("fatal", "spend limit"),
    "bad_key": ("fatal", "Set "),
    "unknown_model": ("fatal", "Check the model's name"),
}


def failure(model):
    with pytest.raises(ModelError) as raised:
        model.reply(turn())
    return raised.value


def answering(status, body, mimetype="application/json"):
    return serve(Response(body if isinstance(body, str) else json.dumps(body), status, mimetype=mimetype))


@pytest.mark.parametrize("in_stream", [False, True], ids=["status", "in_stream"])
def test_each_error_has_its_kind_and_remedy_and_is_asked_once(stand_in, kind, in_stream):
    at_the_door = {"bad_key", "unknown_model", *(["quota"] if kind == "bedrock" else [])}
    names = [name for name in MEANINGS if not (in_stream and name in at_the_door)]
    provider = stand_in(kind, *(Fail(name, in_stream=in_stream) for name in names))
    model = provider.model()
    for name in names:
        error = failure(model)
        assert error.kind == MEANINGS[name][0], error
        assert MEANINGS[name][1] in str(error)
    assert len(provider.requests) == len(names)


def test_retry_after_is_read_in_each_of_its_forms(stand_in, kind):
    forms = [
        (Fail("rate_limit", 30), 30),
        (Fail("rate_limit", 2, headers={"retry-after-ms": "1500"}), 1.5),
        (Fail("overloaded", formatdate(time.time() + 3600, usegmt=True)), pytest.approx(3600, abs=120)),
        (Fail("overloaded", formatdate(0, usegmt=True)), 0),
        *((Fail("rate_limit", nonsense), None) for nonsense in (None, "soon", "nan", "inf", -1)),
    ]
    model = stand_in(kind, *(fail for fail, _ in forms)).model()
    assert [failure(model).retry_after for _ in forms] == [seconds for _, seconds in forms]


@pytest.mark.parametrize(
    ("status", "body", "meaning"),
    [
        (502, "<html>Bad gateway</html>", "transient"),
        (413, "", "overflow"),
        (400, {"object": "error", "message": "This model's maximum context length is 4096 tokens."}, "overflow"),
        (429, {"error": {"code": "rate_limit_exceeded", "message": "Request too large for gpt on TPM"}}, "overflow"),
        (400, {"error": {"type": "invalid_request_error", "message": "Your credit balance is too low"}}, "fatal"),
        (400, {"error": {"message": "However, the model's context length is only 4096 tokens."}}, "overflow"),
        (400, {"error": "prompt too long; exceeded max context length by 12 tokens"}, "overflow"),
        (400, {"message": "The input (9 tokens) is longer than the model's context length (8 tokens)."}, "overflow"),
        (400, [{"error": {"message": "The input token count (9) exceeds the maximum number of tokens"}}], "overflow"),
        (429, [{"error": {"code": 429, "message": "Quota exceeded for input_token_count, limit: 9"}}], "transient"),
        (429, {"error": {"message": "messages.1.content.0: Invalid `signature` in `thinking` block"}}, "fatal"),
        (404, {"error": "model 'qwen' not found"}, "fatal"),
        (200, "data: {broken\n\n", "transient"),
    ],
)
def test_errors_of_proxies_and_other_servers_are_understood(status, body, meaning):
    with answering(status, body) as url:
        assert failure(OpenAICompatibleModel("m", base_url=url)).kind == meaning


def test_an_error_whose_body_breaks_off_is_tried_again():
    def half(environ, start_response):
        start_response("503 Service Unavailable", [("Content-Length", "100")])(b"{")
        environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return []

    with serve(half) as url:
        assert failure(OpenAICompatibleModel("m", base_url=url)).kind == "transient"


def test_a_filtered_prompt_is_a_refusal():
    with answering(400, {"error": {"code": "content_filter", "message": "Filtered."}}) as url:
        assert OpenAICompatibleModel("m", base_url=url).reply(turn()).stop == "refused"


@pytest.mark.parametrize("status", [400, 401, 403, 500])
def test_a_key_that_the_server_quotes_is_not_in_the_error(status):
    key = "plain-" + "words"
    with answering(status, {"error": {"message": f"What is {key}?"}}) as url:
        error = failure(OpenAICompatibleModel("m", base_url=url, api_key=key))
    assert key not in "".join(traceback.format_exception(error))


def test_a_server_that_is_down_or_silent_is_tried_again(stand_in, kind):
    provider = stand_in(kind, Say("Well", ending="stalled"))
    with socket.socket() as deaf:
        deaf.bind((HOST, 0))
        assert failure(provider.model(base_url=f"http://{HOST}:{deaf.getsockname()[1]}")).kind == "transient"
    assert failure(provider.model(timeout=0.1)).kind == "transient"
