"""The HTTP front."""

import flask

from onceward.app.admin import AdminApplication
from onceward.web import api, console, hooks
from onceward.web.access import Access, Authenticate


def build_blueprint(app: AdminApplication, authenticate: Authenticate | None, *, steps: bool) -> flask.Blueprint:
    blueprint = flask.Blueprint("onceward", __name__)
    access = Access(app._tokens, authenticate)
    for front in (api.build(app, access), hooks.build(app), console.build(app, access)):
        blueprint.register_blueprint(front)
    services = app._services
    if steps and services.own_client and not services.is_local:  # The local engine calls the steps directly.
        from onceward.web import endpoint

        blueprint.register_blueprint(endpoint.build(services))
    return blueprint
