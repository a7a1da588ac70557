"""`POST /hooks/NAME`: check the signature, commit, and only then answer."""

import logging
import time
from urllib.parse import parse_qs

import flask
from werkzeug.exceptions import BadRequest, NotFound, Unauthorized

from onceward.app.application import Application
from onceward.app.triggers import NoRunYet, receive_webhook
from onceward.base.errors import ConflictError, InvalidInputError
from onceward.definitions.webhooks import BadSignatureError, Delivery, standard_key, verify
from onceward.http import as_json, parse_json, problem, read_body
from onceward.telemetry.errors import report

logger = logging.getLogger("onceward")


def build(app: Application) -> flask.Blueprint:
    blueprint = flask.Blueprint("hooks", __name__)
    blueprint.register_error_handler(Exception, problem)
    hooks = {hook.name: (agent, hook) for agent in app.agents.values() for hook in agent.webhooks}
    for _, hook in hooks.values():
        if not hook.secrets and not hook.optional:
            logger.warning("The webhook %r refuses every delivery until %s is set.", hook.name, hook.variable)
        for secret in hook.secrets if hook.scheme == "standard" else ():
            standard_key(secret)

    @blueprint.post("/hooks/<name>")
    def hook_called(name: str) -> flask.Response:
        if name not in hooks:
            raise NotFound("There is no such webhook.")
        agent, hook = hooks[name]
        body = read_body()
        headers = {key.lower(): value for key, value in flask.request.headers.items()}
        try:
            identity = verify(hook.scheme, hook.secrets, headers, body, time.time())
        except BadSignatureError as error:
            raise Unauthorized(str(error)) from None
        headers.pop("authorization", None)
        delivery = Delivery(identity.id, parse_json(_payload(body)), headers)
        try:
            done = receive_webhook(app, agent, hook, delivery, identity)
        except NoRunYet:
            raise  # The sender tries again, which is no fault.
        except (InvalidInputError, ConflictError) as error:
            report("A signed delivery to the webhook %r was refused; its sender was told why.", name, error=error)
            raise
        return as_json({"actions": done}, 202)

    return blueprint


def _payload(body: bytes) -> bytes:
    """GitHub's default content type wraps the JSON in a form."""
    if not body.startswith(b"payload="):
        return body
    try:
        return parse_qs(body.decode("ascii"), errors="strict", max_num_fields=10)["payload"][0].encode()
    except (ValueError, KeyError):
        raise BadRequest("The form's payload field cannot be read.") from None
