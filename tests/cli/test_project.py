"""Finding the app, and making a new one."""

import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement


@pytest.fixture
def module(desk, monkeypatch):
    monkeypatch.setenv("ONCEWARD_APP", "my_service:app")
    yield Path("my_service.py")
    sys.modules.pop("my_service", None)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "There is no module 'my_service'"),
        ("", "my_service:app does not exist"),
        ("app = 3", "is of type int"),
        ("\nimport not_installed", "at my_service.py, line 2: ModuleNotFoundError"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import onceward\nonceward.Agent('no good')", "line 2: 'no good' cannot name an agent"),
    ],
)
def test_an_app_that_cannot_be_loaded_is_a_usage_error(desk, module, source, message):
    if source is not None:
        module.write_text(source)
    assert message in desk("runs", exits=2).err


def test_the_env_file_may_name_the_app_and_its_prints_are_not_output(desk, module, monkeypatch):
    monkeypatch.delenv("ONCEWARD_APP")
    Path(".env").write_text("ONCEWARD_APP=my_service:other")
    module.write_text("import onceward\nprint('Loading')\nother = onceward.Onceward([])")
    assert desk("runs", "--json").json == []


def test_a_path_in_place_of_a_module_is_explained(desk, monkeypatch):
    monkeypatch.setenv("ONCEWARD_APP", "functions/app.py")
    assert "module:name" in desk("runs", exits=2).err


@pytest.mark.parametrize("obstacle", ["README.md", "steps"])
def test_init_writes_nothing_where_it_would_overwrite(desk, obstacle):
    Path(obstacle).write_text("Mine")
    assert obstacle in desk("init", ".", exits=1).err
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(obstacle, "Mine")]


def test_in_a_checkout_the_example_is_the_repositorys_own_service(desk):
    files = desk("init", "new", "--example", "--json").json["files"]
    assert {"functions/payables/batch.py", "examples/erp/orders.csv", ".gitignore"} <= set(files)
    assert not [name for name in files if "announce" in name or name.endswith(".pyc")]
    assert "payables" in Path("new/README.md").read_text()


def test_the_example_says_what_to_install(desk):
    assert "pip install 'onceward[example]'" in desk("init", "new", "--example").out


@pytest.mark.parametrize(("options", "extras"), [((), set()), (("--example",), {"example"})])
def test_a_new_project_requires_the_extras_that_it_and_its_deploy_need(desk, options, extras):
    desk("init", "new", *options)
    lines = Path("new/requirements.txt").read_text().splitlines()
    (required,) = (Requirement(line) for line in lines if not line.startswith("#"))
    assert (required.name, required.extras) == ("onceward", {"aws", "postgres", *extras})
