"""Declaring a sandbox, and the tools that need none."""

import pytest

from onceward import ConfigurationError, ToolError
from onceward.sandbox import Bubblewrap, Docker, Sandbox
from onceward.sandbox.backend import Backend
from tests.sandbox.desk import Desk
from tests.support.charts import png


class Absent(Backend):
    def run(self, job):
        raise AssertionError("No sandbox should be needed.")


@pytest.fixture
def backend():
    return Absent()


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "modal"},
        {"timeout": 0},
        {"memory": "lots"},
        {"memory": 512},
        {"cpus": 0},
        {"cpus": float("nan")},
        {"max_processes": 1},
        {"max_output": -1},
        {"max_workspace": "2GB"},
        {"packages": "pandas"},
        {"packages": ["--index-url=x"]},
        {"packages": ["a'; b"]},
        {"hosts": ["https://example.com/"]},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        Sandbox(**options)


@pytest.mark.parametrize("local", [Bubblewrap(), Docker()])
def test_a_back_end_that_cannot_limit_the_network_does_not_open_it(local):
    with pytest.raises(ConfigurationError, match="will not open all of it"):
        Sandbox(local, hosts=["example.com"])


def test_the_local_default_runs_no_code_that_asks_for_hosts(tmp_path):
    with pytest.raises(ToolError, match="will not open all of it"):
        Desk(None, tmp_path).shell("true", hosts=["example.com"])


def test_code_that_can_reach_a_host_is_a_write(backend):
    assert [each.name for each in Sandbox(backend, hosts=["example.com"]).tools if each.writes] == [
        "run_python",
        "run_shell",
    ]
    assert not any(each.writes for each in Sandbox(backend).tools)


def test_the_model_is_told_its_terms():
    told = Sandbox(timeout="2m", memory="1.5GB", packages=["pandas"]).tools[0].description
    assert all(each in told for each in ("2m", "1.5 GiB", "no network", "pandas"))


@pytest.mark.parametrize("code", ["a\0b", "\ud800", "é" * 50_001], ids=["NUL", "surrogate", "long"])
def test_code_that_cannot_be_an_argument_is_refused(desk, code):
    with pytest.raises(ToolError, match="100,000 bytes"):
        desk.python(code)


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("", "cp1252"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
def test_a_long_file_is_read_in_pages_that_split_no_character(desk, mark, encoding):
    text = ('é€"\r\n' if encoding == "cp1252" else 'é😀"\n') * 4000
    desk.put("a", f"{mark}{text}".encode(encoding))
    pages, offset = [], 0
    while offset is not None:
        page = desk.call("read_file", "a", offset)
        assert page.get("encoding", "utf-8") == encoding.removesuffix("-le").removesuffix("-be")
        pages.append(page["text"])
        offset = page["next_offset"]
    assert (len(pages) > 1, "".join(pages)) == (True, text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["€", "5 °C ½", "£5,€6,¥7\n" * 99, "±§¶ © ®", "# coding: cp1252\né", "a" * 99_999 + "é"], ids=len
)
def test_text_that_is_mostly_symbols_is_read_as_it_was_saved(desk, text, encoding):
    desk.put("a", text.encode(encoding))
    assert desk.call("read_file", "a", max(0, len(text) - 2000))["text"] == text[-2000:]


def test_neither_a_picture_nor_other_binary_content_is_read_as_text(desk):
    desk.put("a.png", png(40))
    desk.put("b.png", png(40)[8:])
    assert desk.call("read_file", "a.png") == {"path": "a.png", "size": len(png(40))}
    with pytest.raises(ToolError, match="not text"):
        desk.call("read_file", "b.png")


@pytest.mark.parametrize(("text", "offset", "rest"), [("", 0, ""), ("ab", 1, "b"), ("abcde", 4, "e"), ("ab", 9, "")])
def test_a_short_file_is_read_from_any_offset(desk, text, offset, rest):
    desk.put("a", text)
    assert desk.call("read_file", "a", offset) == {"text": rest, "size": len(text), "next_offset": None}


def test_a_long_list_comes_in_pages(desk):
    names = [f"{number:02}{'n' * 250}" for number in range(25)]
    for name in names:
        desk.call("write_file", name, "")
    first = desk.call("list_files")
    rest = desk.call("list_files", "", first["next_offset"])
    assert ([*first["files"], *rest["files"]], rest["next_offset"]) == (names, None)


@pytest.mark.parametrize(
    ("tool", "args", "cause"),
    [
        ("read_file", ["absent"], "no file 'absent'"),
        ("read_file", ["/etc/passwd"], "not a path inside"),
        ("write_file", ["../a", ""], "not a path inside"),
        ("write_file", ["a/b", ""], "both a file and a folder"),
        ("write_file", ["b", "x" * 9], "at most 10 bytes"),
        ("list_files", [".."], "not a path inside"),
    ],
)
def test_a_file_tool_says_what_is_wrong_and_changes_nothing(desk, tool, args, cause):
    desk.call("write_file", "a", "é")
    with pytest.raises(ToolError, match=cause):
        desk.call(tool, *args, max_workspace=10)
    assert desk.contents == {"a": "é".encode()}


def test_files_past_the_sandboxs_limit_are_not_sent_to_it(desk):
    desk.call("write_file", "a", "x" * 11)
    with pytest.raises(ToolError, match="exceed this sandbox's 10 bytes"):
        desk.shell("true", max_workspace=10)
