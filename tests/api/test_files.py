"""Starting a run with files, and fetching what it holds."""

import hashlib
import io
from urllib.parse import quote

from onceward import Principal
from onceward.web.uploads import MAX_UPLOAD, MAX_UPLOAD_FILES
from tests.api.office import agents, checked, mount

RUN = '{"agent": "clerk", "input": "Hello"}'


def form(*files, run=RUN):
    return {"run": run, "files": [(io.BytesIO(content), name) for name, content in files]}


def upload(api, status, data, headers=None, **options):
    response = api.send("POST", "/v1/runs", headers, data=data, content_type="multipart/form-data", **options)
    return checked(response, status)


def test_uploaded_files_are_listed_in_pages_and_come_back_exactly(api):
    content = bytes(range(256)) * 4000 + b"\r\n"
    run = upload(api, 201, form(("in/é.bin", content), ("a", b""), run=(io.BytesIO(RUN.encode()), "blob")))["id"]
    first = api.get(f"/v1/runs/{run}/files", limit=1)
    rest = api.get(f"/v1/runs/{run}/files", cursor=first["next_cursor"])
    digest = hashlib.sha256(content).hexdigest()
    assert [each["path"] for each in first["items"]] == ["a"]
    assert rest == {"items": [{"path": "in/é.bin", "size": len(content), "digest": digest}], "next_cursor": None}

    path = f"/v1/runs/{run}/files/in/%C3%A9.bin"
    with api.send("GET", path) as fetched:
        assert (fetched.data, fetched.headers["ETag"]) == (content, f'"{digest}"')
    assert api.send("GET", path, {"If-None-Match": f'"{digest}"'}).status_code == 304
    api.get(f"/v1/runs/{run}/files/lost", 404)
    api.get(f"/v1/runs/{run}/files/in/%2E%2E/a", 422)


def test_a_download_is_inert_whatever_its_name_or_content(api):
    name = 'a"; b=<i>%?#\u202e.html'
    run = api.halted("Hello", files={name: "<script>1</script>"})
    headers = api.send("GET", f"/v1/runs/{run.id}/files/{quote(name)}", buffered=True).headers
    assert (headers["Content-Type"], headers["X-Content-Type-Options"]) == ("application/octet-stream", "nosniff")
    assert headers["Content-Security-Policy"].startswith("sandbox; default-src 'none'")
    assert (
        headers["Content-Disposition"] == f"attachment; filename=\"a__ b__i_____.html\"; filename*=UTF-8''{quote(name)}"
    )


def test_a_key_gives_the_same_run_only_with_the_same_files(api):
    key = {"Idempotency-Key": "k"}
    assert upload(api, 201, form(("a", b"1")), key)["id"] == upload(api, 200, form(("a", b"1")), key)["id"]
    for other in (form(("a", b"2")), form(("b", b"1")), form()):
        assert "other files" in upload(api, 409, other, key)["detail"]


def test_an_upload_past_a_limit_is_refused_and_a_long_one_is_not_read(api):
    many = form(*((str(number), b"") for number in range(MAX_UPLOAD_FILES + 1)))
    assert "100 files and 100 MiB" in upload(api, 413, many)["detail"]
    body, declared = io.BytesIO(b"--"), {"CONTENT_LENGTH": str(MAX_UPLOAD + 1)}
    upload(api, 413, None, input_stream=body, environ_overrides=declared)
    assert (body.tell(), api.app.runs()) == (0, [])


def test_a_wrong_or_broken_upload_starts_nothing(api):
    for data in (
        form(("../a", b"")),
        form(("", b"nameless")),
        form(("a", b""), ("./a", b"")),
        form(("a", b""), ("a/b", b"")),
        {"run": RUN, "file": (io.BytesIO(), "a")},
        {"run": RUN, "files": "a.csv"},
        {"files": (io.BytesIO(), "a")},
    ):
        upload(api, 422, data)
    cut = f'--x\r\nContent-Disposition: form-data; name="run"\r\n\r\n{RUN}\r\n--x\r\nContent-Dis'
    checked(api.send("POST", "/v1/runs", data=cut, content_type="multipart/form-data; boundary=x"), 400)
    assert api.app.runs() == []


def test_a_caller_known_by_cookie_uploads_only_with_a_header_that_no_form_can_send(laptop):
    browser = mount(laptop.deploy(*agents(), authenticate=lambda request: Principal("bo"))).test_client()
    checked(browser.post("/v1/runs", data=form(("a", b""))), 415)
    checked(browser.post("/v1/runs", data=form(("a", b"")), headers={"X-Requested-With": "onceward"}), 201)


def test_a_message_takes_files_and_its_key_tells_them_apart(api):
    run = api.halted("Hello")
    for content in (b"1", b"1", b"22"):
        data, key = form(("a", content), run='{"text": "Look"}'), {"Idempotency-Key": "k"}
        checked(api.send("POST", f"/v1/runs/{run.id}/steer", key, data=data, content_type="multipart/form-data"), 200)
    assert (run.wait(30).snapshot().view().messages, [(x.path, x.size) for x in run.files()]) == (2, [("a", 2)])
