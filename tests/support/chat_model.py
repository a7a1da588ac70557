"""A model on loopback that speaks OpenAI's chat completions and follows a script."""

import json
import uuid
from contextlib import contextmanager

import flask

from tests.support.loopback import serve


class ChatModel:
    """Makes each turn's calls, given as `(tool, arguments)` or a list of them, then says "Done".

    Like a real model it keeps no state, and gives each call a new id. The turn is the number of its own messages since
    the user's last.
    """

    def __init__(self, *turns):
        self.turns = list(turns)
        self.requests = []
        self.refusals = []
        """The HTTP status of each coming request."""

    @property
    def told(self):
        """The tools' results in its latest request."""
        return [each["content"] for each in self.requests[-1]["messages"] if each["role"] == "tool"]

    @contextmanager
    def served(self):
        app = flask.Flask(__name__)
        app.post("/v1/chat/completions")(self._complete)
        with serve(app) as url:
            self.url = f"{url}/v1"
            yield self

    def _complete(self):
        if self.refusals:
            return {"error": {"message": "Refused."}}, self.refusals.pop(0)
        self.requests.append(request := flask.request.json)
        roles = [each["role"] for each in reversed(request["messages"])]
        number = roles[: roles.index("user")].count("assistant")
        turn = self.turns[number] if number < len(self.turns) else []
        calls = [
            {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": {"name": x, "arguments": json.dumps(y)}}
            for x, y in (turn if isinstance(turn, list) else [turn])
        ]
        message = {"role": "assistant"} | ({"content": None, "tool_calls": calls} if calls else {"content": "Done"})
        return {
            "id": f"chat_{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": 1,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
        }
