"""`package` and `deploy`, with pip and osls stood in for. The slow tests run the real ones."""

import io
import json
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from onceward.aws import package
from onceward.cli.program import execute
from tests.support.processes import ROOT

RELEASED = '{"schema": "0001", "synced": "https://worker.example/api/inngest"}'


def onceward(*arguments):
    out = io.StringIO()
    return execute([*arguments, "--json"], out), json.loads(out.getvalue())


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def names():
    with zipfile.ZipFile("dist/lambda.zip") as archive:
        return set(archive.namelist())


@pytest.fixture
def project(monkeypatch):
    def install(project, target, machine, without):
        write(target / "openai/__init__.py")
        write(target / "yaml/template.py", "def {{ name }}")
        return []

    monkeypatch.setattr(package, "install", install)
    monkeypatch.setattr(package, "_add_onceward", lambda root: None)
    onceward("init", ".")


@pytest.fixture
def osls(project):
    def osls(deploy=0, invoke=0, prints=RELEASED):
        script = f'echo "$*" >> calls\nif [ "$1" = deploy ]; then exit {deploy}; fi\necho \'{prints}\'\nexit {invoke}'
        write("node_modules/.bin/osls", f"#!/bin/sh\n{script}\n")
        Path("node_modules/.bin/osls").chmod(0o755)

    return osls


@pytest.mark.parametrize(
    ("folder", "service"),
    [("My Agents (2)", "onceward-my-agents-2"), ("代理", "onceward"), ("a" * 80, "onceward-" + "a" * 21)],
)
def test_a_new_project_has_this_repositorys_stack_under_a_name_of_its_own(folder, service):
    onceward("init", folder)
    ours = (ROOT / "serverless.yml").read_text()
    assert Path(folder, "serverless.yml").read_text() == ours.replace("service: onceward", f"service: {service}")


def test_code_is_packaged_with_bytecode_and_secrets_tests_and_data_stay_behind(project):
    for name in (".env", "steps/.env", ".onceward/ledger.db", "tests/__init__.py", "data/big.csv", "prompts/a.md"):
        write(name)
    assert onceward("package", "--include", "prompts")[0] == 0
    assert {name.split("/")[0] for name in names()} == {"connectors", "functions", "steps", "prompts", "openai", "yaml"}
    assert {f"steps/__pycache__/notices.{sys.implementation.cache_tag}.pyc", "openai/__init__.pyc"} <= names()
    assert not {"steps/.env", "openai/__init__.py"} & names()


def test_the_same_code_gives_the_same_bytes_and_lambda_can_read_a_private_file(project):
    onceward("package")
    first = Path("dist/lambda.zip").read_bytes()
    Path("steps/notices.py").touch()
    Path("steps/notices.py").chmod(0o600)
    onceward("package")
    assert Path("dist/lambda.zip").read_bytes() == first


def test_past_the_limit_it_fails_names_the_largest_part_and_leaves_nothing_to_deploy(project):
    onceward("package")
    with Path("steps/weights.bin").open("wb") as file:
        file.truncate(3 * 2**20)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(package, "LIMIT", 2 * 2**20)
        code, answer = onceward("package")
    assert (code, "largest parts: steps (3 MiB)" in answer["error"]) == (1, True)
    assert list(Path("dist").iterdir()) == []


@pytest.mark.parametrize(
    ("file", "arguments", "said"),
    [
        ("steps/broken.py", [], "steps/broken.py is not valid Python"),
        ("yaml.py", [], "has the name of a library"),
        (".env", ["--include", ".env"], "go in SSM"),
        ("a.txt", ["--include", ".."], "inside"),
        ("a.txt", ["--include", "b.txt"], "b.txt cannot be included"),
    ],
)
def test_what_cannot_be_packaged_is_named(project, file, arguments, said):
    write(file, "def (")
    code, answer = onceward("package", *arguments)
    assert (code, said in answer["error"]) == (2, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ours", ["onceward[embed]>=0.1", "Onceward[embed] @ file:///elsewhere"])
def test_requirements_are_read_as_saved_and_onceward_is_never_asked_of_an_index(encoding, ours):
    Path("requirements.txt").write_bytes(f"{ours}\r\nonceward-extras\r\nmodal==1.7\r\n".encode(encoding))
    wanted = {line.split(">")[0].split("<")[0] for line in package.requirements(Path.cwd(), ["modal"])}
    assert {"onceward-extras", "flask", "onnxruntime"} <= wanted
    assert not [each for each in wanted if each.lower().startswith(("modal", "pytest", "onceward[", "onceward "))]


def wanted(without=()):
    return {Requirement(line).name for line in package.requirements(Path.cwd(), without)}


def test_lambda_gets_its_own_extras_and_those_that_are_installed_here(monkeypatch):
    assert {"boto3", "apig-wsgi", "psycopg", "anthropic", "slack-sdk", "sentry-sdk", "pypdf"} <= wanted()
    assert not {"pandas", "onnxruntime", "rapidocr", "pytest", "onceward"} & wanted()
    here = [each for each in metadata.distributions() if each.name not in ("anthropic", "boto3", "psycopg")]
    monkeypatch.setattr(metadata, "distributions", lambda: here)
    assert {"anthropic", "openai", "boto3", "psycopg"} & wanted() == {"openai", "boto3", "psycopg"}


@pytest.mark.parametrize("declared", ["onceward", "onceward[slack,mcp]", "onceward[all]"])
def test_an_extra_can_be_left_out_however_it_was_asked_for(declared):
    write("requirements.txt", declared)
    assert {"slack-sdk", "mcp", "openai", "pytest"} & wanted(["slack", "mcp"]) == {"openai"}


def test_the_last_psycopg_with_an_arm64_wheel_for_lambdas_python_3_11_is_allowed():
    (line,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["postgres"]
    assert "3.2.13" in Requirement(line).specifier


def test_a_deploy_ends_with_the_release_on_the_same_stage(osls):
    osls()
    code, answer = onceward("deploy", "--stage", "test")
    assert (code, answer["synced"]) == (0, "https://worker.example/api/inngest")
    assert Path("calls").read_text() == "deploy --stage=test\ninvoke --function=release --data={} --stage=test\n"


@pytest.mark.parametrize(
    ("behaviour", "said"),
    [
        ({"deploy": 1}, "Nothing was migrated"),
        ({"invoke": 1, "prints": '{"errorMessage": "Inngest did not accept"}'}, "Inngest did not accept"),
        ({"prints": ""}, "its release failed"),
    ],
)
def test_a_deploy_fails_unless_the_release_says_that_it_synced(osls, behaviour, said):
    osls(**behaviour)
    code, answer = onceward("deploy")
    assert (code, said in answer["error"]) == (1, True)
