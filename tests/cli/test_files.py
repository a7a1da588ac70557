"""`run --file` and `files`."""

import os
from pathlib import Path

import pytest

from tests.support.charts import artist, png


@pytest.fixture(autouse=True)
def here(desk, tmp_path, monkeypatch):
    (folder := tmp_path / "here/data/deep").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")
    (folder / "b.csv").write_text("b")
    Path("a.txt").write_text("one\x1b[2J")
    desk.agents = [artist(40)]


@pytest.fixture
def run(desk):
    return desk("run", "artist", "Go", "--file", "a.txt", "--key", "k", "--json").json["id"]


def test_a_run_starts_with_files_and_folders_but_not_what_hides_in_them(desk):
    Path("data/.env").write_text("KEY=1")
    Path("data/link").symlink_to("../a.txt")
    Path("y=1").write_text("")
    options = [f"--file={each}" for each in ("data", ".=data/deep", "in/c=a.txt", "in/=a.txt", "y=1")]
    started = desk("run", "artist", "Go", *options, "--json")
    paths = [each["path"] for each in started.json["files"]]
    assert paths == ["b.csv", "data/deep/b.csv", "in/a.txt", "in/c", "out/chart", "y=1"]
    assert "data/.env, data/link" in started.err


def test_a_file_that_cannot_be_brought_is_named_and_nothing_starts(desk):
    os.mkfifo("pipe")
    Path("empty").mkdir()
    for options, cause in [
        (["lost"], "no file or folder 'lost'"),
        (["pipe"], "pipe or a device"),
        (["empty"], "no files"),
        (["x="], "NAME=PATH"),
        (["../x=a.txt"], "not a path inside"),
        (["a.txt", "./a.txt"], "already named"),
    ]:
        assert cause in desk("run", "artist", "Go", *(f"--file={each}" for each in options), exits=2).words
    assert desk("runs", "--json").json == []


def test_files_are_listed_and_mentioned_and_a_key_keeps_to_its_own(desk, run):
    assert desk("files", run).words.startswith("7 bytes a.txt ")
    for shown in (desk("show", run), desk("run", "artist", "Go", "--key", "k")):
        assert "2 files, " in shown.out
        assert f"onceward files {run} --to" in shown.out
    assert "other files" in desk("run", "artist", "Go", "--key", "k", "--file", "data", exits=2).words


def test_a_pipe_gets_a_file_exactly_and_a_terminal_only_harmless_text(desk, run):
    assert desk("files", run, "a.txt").out == "one\x1b[2J"
    assert desk("files", run, "a.txt", typed=[]).out == "one\\x1b[2J\n"
    assert desk("files", run, "out/chart", typed=[], exits=2).out == ""
    assert "no file 'lost'" in desk("files", run, "lost", exits=2).words


def test_saving_replaces_nothing_unless_forced(desk, run):
    Path("a.txt").write_text("mine")
    assert "--force" in desk("files", run, "--to", ".", exits=1).words
    assert (Path("a.txt").read_text(), Path("out").exists()) == ("mine", False)
    desk("files", run, "--to", ".", "--force")
    desk("files", run, "out/chart", "--to", "data")
    desk("files", run, "out/chart", "--to", "new/c.png")
    assert Path("a.txt").read_text().startswith("one")
    assert {Path(each).read_bytes() for each in ("out/chart", "data/chart", "new/c.png")} == {png(40)}


def test_saving_never_leaves_the_folder_through_a_link(desk, run):
    Path("into").mkdir()
    Path("into/out").symlink_to("../data")
    Path("into/a.txt").symlink_to("../data/deep/b.csv")
    assert "outside" in desk("files", run, "--to", "into", "--force", exits=1).words
    Path("into/out").unlink()
    desk("files", run, "--to", "into", "--force")
    assert (Path("data/deep/b.csv").read_text(), Path("data/chart").exists()) == ("b", False)


def test_a_message_takes_files(desk, run):
    desk("steer", run, "Use this", "--file", "more.csv=data/deep/b.csv")
    assert desk("files", run, "more.csv").out == "b"
