from onceward import tool
from tests.api.office import Client


def test_a_write_is_undone_in_the_name_of_the_tokens_holder(laptop, bank):
    voided = []
    app = laptop.deploy(tools=[bank.tool(undo=tool(lambda result: voided.append(result), name="void"))])
    paid, api = app.call("pay", {"invoice": "A"}, key="1"), Client(app)
    path = f"/v1/runs/{paid.run.id}/undo"
    api.post(path, 404, call_id=f"{paid.id}0")
    assert [each["id"] for each in api.post(path, call_id=paid.id)["undoing"]] == [paid.id]
    asked = [fact.actor for fact in paid.run.wait(30).facts() if fact.kind == "undo.requested"]
    assert (asked, voided, api.post(path)["undoing"]) == (["ana"], [{"receipt": 1}], [])
