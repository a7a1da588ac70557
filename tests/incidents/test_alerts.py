import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from connectors.alerts import parse_notifications
from onceward import InvalidInputError
from steps.incidents.alerts import alert_file
from tests.incidents.pager import EXAMPLE, alert, group, report_of


def sentry(action, at="2026-03-10T09:00:00Z"):
    return {"action": action, "data": {"issue": {"id": "77", "title": "KeyError: 'sku'", "lastSeen": at}}}


def pagerduty(kind, at):
    data = {"id": "P1", "title": "Search is slow", "service": {"summary": "search"}}
    return {"event": {"id": at, "event_type": f"incident.{kind}", "occurred_at": f"2026-03-10T{at}:00Z", "data": data}}


@pytest.mark.slow
def test_a_storm_of_500_deliveries_for_3_problems_makes_3_runs(pager):
    def deliver(number):
        alerts = [alert(str(each), name=f"Problem{number % 3}", note=str(number)) for each in range(1 + number // 100)]
        return pager.send(group(*alerts))[0]

    with ThreadPoolExecutor(4) as pool:
        actions = list(pool.map(deliver, range(500)))
    runs = pager.app.runs(agent="incidents")
    assert len(runs) == sum(each["action"] == "started" for each in actions) == 3
    for run in runs:
        assert "Needs a person: 5 firing" in report_of(run)
        assert 1 <= len(run.children()) <= 3


def test_a_resolve_for_an_unknown_problem_and_a_ping_start_nothing(pager):
    assert pager.send(group(alert(status="resolved")))[0]["action"] == "ignored"
    assert pager.send({"event": {"event_type": "pagey.ping"}}, "pagerduty") == []
    assert pager.send({"action": "created", "data": {"installation": {}}}, "sentry") == []
    assert pager.app.runs() == []


def test_a_sentry_issue_its_events_its_resolve_and_its_regression_are_one_run(pager):
    run = pager.app.run(pager.send(sentry("created"), "sentry")[0]["run_id"])
    event = {"issue_url": "https://sentry.example/api/0/issues/77/", "title": "KeyError: 'sku'"}
    for minute, expected in [("05", "steered"), ("06", "exists")]:
        payload = {"action": "triggered", "data": {"event": event | {"datetime": f"2026-03-10T09:{minute}:00Z"}}}
        assert pager.send(payload, "sentry") == [{"action": expected, "run_id": run.id}]
    pager.send(sentry("resolved", "2026-03-10T09:06:00Z"), "sentry")
    assert "Resolved: no alert" in report_of(run)
    pager.send(sentry("unresolved", "2026-03-11T00:00:00Z"), "sentry")
    assert "The problem is back" in report_of(run)


def test_a_sentry_metric_alert_is_one_run_from_its_warning_to_its_resolve_and_its_return(pager):
    def send(action, incident="4", at="2026-03-10T09:00:00.000000Z"):
        rule = {"id": "77", "name": "Slow checkout", "environment": None}
        said = {"id": incident, "alert_rule": rule, "date_started": at, "projects": ["checkout"]}
        return pager.send({"action": action, "data": {"metric_alert": said, "description_text": "900 ms"}}, "sentry")[0]

    run = pager.app.run(send("warning")["run_id"])
    assert [send("critical")["action"] for _ in range(2)] == ["steered", "exists"]
    send("resolved")
    assert "Resolved: no alert" in report_of(run)
    assert send("critical", "5", "2026-03-11T00:00:00.000000Z")["run_id"] == run.id
    assert "The problem is back" in report_of(run)


def test_a_sentry_activity_alert_is_news_of_its_issue():
    def parsed(kind, status):
        issue = sentry("triggered")["data"]["issue"] | {"status": status}
        return parse_notifications({"action": "triggered", "data": {"issue": issue, "activity": {"type": kind}}})

    assert parsed("status_resolved_in_release", "resolved") == parse_notifications(sentry("resolved"))
    assert parsed("status_regression", "unresolved") == parse_notifications(sentry("unresolved"))
    (started,), (ended,) = (parsed(f"seer_root_cause_{each}", "unresolved") for each in ("started", "completed"))
    assert (started.problem, started.firing, started.news) == ("sentry:77", True, ended.news)
    assert not parsed("seer_pr_created", "resolved")[0].firing


def test_a_sentry_alert_of_an_unknown_kind_is_refused_and_not_dropped():
    with pytest.raises(InvalidInputError, match="lacks 'event'"):
        parse_notifications({"action": "triggered", "data": {"uptime": {}}})


def test_a_pagerduty_incident_is_followed_to_its_resolve(pager):
    run = pager.app.run(pager.send(pagerduty("triggered", "09:00"), "pagerduty")[0]["run_id"])
    assert "Inconclusive" in report_of(run)
    assert pager.send(pagerduty("acknowledged", "09:01"), "pagerduty") == []
    pager.send(pagerduty("resolved", "09:30"), "pagerduty")
    assert "Resolved: no alert" in report_of(run)


def test_alerts_that_a_route_does_not_group_are_a_problem_for_each_name(pager):
    payload = group(alert("a", name="Disk"), alert("b", name="Memory")) | {"groupLabels": {}, "orgId": 1}
    assert len({each["run_id"] for each in pager.send(payload, "grafana")}) == 2


@pytest.mark.slow
def test_a_huge_group_is_counted_and_clears_only_when_all_of_it_has(pager):
    def state(firing):
        return [alert(f"{n:03}", "firing" if n >= 400 - firing else "resolved", "Disk") for n in range(400)]

    assert "400 firing" in report_of(pager.page(*state(400)))
    assert "100 firing" in report_of(pager.page(*state(100)))
    assert "Resolved: no alert" in report_of(pager.page(*[each for each in state(0) if each["fingerprint"] >= "300"]))


def test_watchdog_is_not_an_incident_and_costs_no_investigation(pager):
    run = pager.page(alert(name="Watchdog"))
    assert "Not an incident" in report_of(run)
    assert run.children() == []


@pytest.mark.parametrize("payload", [[], {"alerts": [{}]}, group(alert(at="yesterday")), {"alerts": [alert()]}])
def test_a_payload_of_another_shape_is_refused_by_name(pager, payload):
    answer = pager.post(payload)
    assert answer.status_code == 422
    assert "not a webhook payload of alertmanager" in answer.text


def test_a_credential_in_an_alert_goes_no_further():
    (notice,) = parse_notifications(group(alert(note="postgres://app:hunter2hunter2@db is down", password="swordfish")))
    assert "hunter2" not in notice.model_dump_json()
    assert "swordfish" not in notice.model_dump_json()


@pytest.mark.slow
def test_an_alert_can_be_handed_in_as_a_file_saved_anyhow_or_in_words(pager, tmp_path):
    (tmp_path / "alert.json").write_text((EXAMPLE / "alert.json").read_text(), "utf-16")
    assert pager.app.start("incidents", "alert.json", files=alert_file("alert.json")).wait().waiting_for == ["approval"]
    assert "Inconclusive" in report_of(pager.app.start("incidents", "Nobody can pay"))
    with pytest.raises(InvalidInputError, match="There is no file"):
        alert_file("absent.json")


def test_an_input_that_names_a_file_on_the_server_is_only_words(pager):
    report = report_of(pager.app.start("incidents", str(EXAMPLE / "alert.json")))
    assert "CheckoutErrorRate" not in report


def test_published_payloads_give_their_states_and_keys():
    folder = Path(os.environ.get("ONCEWARD_TEST_DATA", "absent"), "alerts")
    if not folder.is_dir():
        pytest.skip("ONCEWARD_TEST_DATA names no folder with alerts/.")
    labels = json.loads((folder / "expected.json").read_text())
    names = [each for each in labels if not each.startswith(("github", "stripe"))]
    assert names
    for name in names:
        alerts = [
            each for notice in parse_notifications(json.loads((folder / name).read_text())) for each in notice.alerts
        ]
        assert sorted(each.id for each in alerts) == sorted(labels[name]["keys"])
        assert {each.firing for each in alerts} == {labels[name]["state"] == "firing"}
