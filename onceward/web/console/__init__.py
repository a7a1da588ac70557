"""The console: pages for the people who approve and watch runs."""

import flask

from onceward.app.admin import AdminApplication
from onceward.web.access import Access
from onceward.web.console import actions, approvals, connections, documents, listings, middleware, render, runs
from onceward.web.console.middleware import Router


def build(app: AdminApplication, access: Access) -> flask.Blueprint:
    blueprint = flask.Blueprint("console", __name__)
    blueprint.add_url_rule("/console/<name>", "asset", render.serve)
    router = Router(blueprint, app, access)

    router.public("GET", "/sign-in", middleware.sign_in)
    router.public("POST", "/sign-in", middleware.use_token)
    router.public("POST", "/sign-out", middleware.sign_out)

    router.page("/", listings.inbox)
    router.page("/runs", listings.runs)
    router.page("/runs/new", runs.new_run, "start")
    router.page("/runs/<run_id>", runs.run)
    router.page("/runs/<run_id>/live", runs.live)
    router.page("/runs/<run_id>/facts/<int(max=2147483647):seq>", runs.fact)
    router.page("/runs/<run_id>/files", runs.files)
    router.page("/runs/<run_id>/files/<path:path>", runs.file)
    router.page("/approvals", approvals.review, "approve")
    router.page("/approvals/decided", approvals.decided)
    router.page("/approvals/<approval_id>", approvals.approval)
    router.page("/approvals/<approval_id>/pages/<int(max=9999):number>/<path:path>", documents.document_page)
    router.page("/effects", listings.effects)
    router.page("/effects/csv", listings.export_effects)
    router.page("/effects/<call_id>", listings.effect)
    router.page("/usage", listings.usage)
    router.page("/connections", connections.connections)
    router.page("/connections/callback", connections.callback, "connect")

    router.form("/runs/new", runs.start, "start", back=runs.new_run, uploads=True)
    router.form("/uploads", runs.offer_upload, "start", back=runs.new_run)
    router.form("/runs/<run_id>/fork", actions.fork, "start", back=runs.run)
    router.form("/runs/<run_id>/steer", actions.steer, "control", back=runs.run, uploads=True)
    router.form("/runs/<run_id>/signal", actions.signal, "control", back=runs.run)
    router.form("/runs/<run_id>/cancel", actions.cancel, "control", back=runs.run)
    router.form("/runs/<run_id>/retry", actions.retry, "control", back=runs.run)
    router.form("/runs/<run_id>/budget", actions.raise_budget, "control", back=runs.run)
    router.form("/runs/<run_id>/resolve", actions.resolve, "approve", back=actions.page_of_call)
    router.form("/runs/<run_id>/worker-gone", actions.worker_gone, "approve", back=actions.page_of_call)
    router.form("/runs/<run_id>/complete", actions.complete, "complete", back=actions.page_of_call)
    router.form("/runs/<run_id>/answer", actions.answer, "complete", back=runs.run)
    router.form("/approvals", approvals.decide, "approve", back=approvals.review)
    router.form("/approvals/<approval_id>/approve", approvals.approve, "approve", back=approvals.approval)
    router.form("/approvals/<approval_id>/edit", approvals.edit, "approve", back=approvals.approval)
    router.form("/approvals/<approval_id>/deny", approvals.deny, "approve", back=approvals.approval)
    router.form("/effects/<call_id>/undo", listings.undo_effect, "control", back=listings.effect)
    router.form("/connections/authorize", connections.authorize, "connect", back=connections.connections)
    router.form("/connections/secret", connections.store_secret, "connect", back=connections.connections)
    router.form("/connections/disconnect", connections.disconnect, "connect", back=connections.connections)
    return blueprint
