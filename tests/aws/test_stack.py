"""`serverless.yml`, turned into CloudFormation by osls and checked by cfn-lint."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import flask
import pytest

from tests.conftest import missing
from tests.support.loopback import serve
from tests.support.processes import ROOT

OSLS = ROOT / ".osls/node_modules/.bin/osls"

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture
def environment(aws, tmp_path):
    if not OSLS.exists():
        missing("osls", "run scripts/osls")
    quiet = {"SLS_TELEMETRY_DISABLED": "1", "SLS_NOTIFICATIONS_MODE": "off", "DO_NOT_TRACK": "1"}
    return aws.environment | quiet | {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}


@pytest.fixture
def compile_stack(packaged, environment):
    def compile_stack(edit=str):
        shutil.copytree(packaged[0] / "dist", "dist")
        Path("serverless.yml").write_text(edit((packaged[0] / "serverless.yml").read_text()))
        subprocess.run([OSLS, "package"], env=environment, check=True)
        template = ".serverless/cloudformation-template-update-stack.json"
        # W3005 is a needless DependsOn in a route that osls generates.
        lint = [Path(sys.executable).with_name("cfn-lint"), "--ignore-checks", "W3005", "--template", template]
        subprocess.run(lint, env=environment, check=True)
        return json.loads(Path(template).read_text())["Resources"]

    return compile_stack


def of_type(resources, kind):
    return {name: each["Properties"] for name, each in resources.items() if each["Type"] == f"AWS::{kind}"}


def test_the_stack_is_sound_and_grants_nothing_on_everything(compile_stack):
    resources = compile_stack()
    functions = of_type(resources, "Lambda::Function").values()
    assert {each["Runtime"] for each in functions} == {f"python3.{sys.version_info.minor}"}
    assert [each["TargetFunctionArn"] for each in of_type(resources, "Lambda::Url").values()] == [
        {"Fn::GetAtt": ["WorkerLambdaFunction", "Arn"]}
    ]
    (rule,) = of_type(resources, "Events::Rule").values()
    assert rule["ScheduleExpression"] == "rate(1 minute)"
    assert rule["Targets"][0]["Arn"] == {"Fn::GetAtt": ["SweepLambdaFunction", "Arn"]}
    assert all(resources["Blobs"]["Properties"]["PublicAccessBlockConfiguration"].values())
    (role,) = of_type(resources, "IAM::Role").values()
    assert "ManagedPolicyArns" not in role
    for statement in role["Policies"][0]["PolicyDocument"]["Statement"]:
        assert "*" not in json.dumps(statement["Action"])
        assert '"*"' not in json.dumps(statement["Resource"])
    allowed = {
        action: json.dumps(statement["Resource"])
        for statement in role["Policies"][0]["PolicyDocument"]["Statement"]
        for action in re.findall(r"\w+:\w+", json.dumps(statement["Action"]))
    }
    assert '/blobs/*"' in allowed["s3:DeleteObject"]
    assert "::foundation-model/anthropic.*" in allowed["bedrock:InvokeModelWithResponseStream"]


def test_the_commented_lines_put_every_function_in_a_vpc(compile_stack):
    resources = compile_stack(lambda text: re.sub(r"# (vpc:|  securityGroupIds|  subnetIds)", r"\1", text))
    assert [len(each["VpcConfig"]["SubnetIds"]) for each in of_type(resources, "Lambda::Function").values()] == [2] * 4
    assert "AWSLambdaVPCAccessExecutionRole" in json.dumps(of_type(resources, "IAM::Role"))


def test_the_release_is_invoked_once_and_waited_for_though_standard_input_stays_open(environment):
    site, answers = flask.Flask("lambda"), [({"message": "Try later."}, 500), {"schema": "1", "synced": "there"}]
    site.post("/2015-03-31/functions/<name>/invocations")(lambda name: answers.pop(0))
    shutil.copy(ROOT / "serverless.yml", ".")
    for folder in ("dist", "node_modules/.bin"):
        Path(folder).mkdir(parents=True)
    Path("dist/lambda.json").write_text('{"runtime": "python3.11", "architecture": "x86_64"}')
    osls = Path("node_modules/.bin/osls")
    osls.write_text(f'#!/bin/sh\necho $AWS_CLIENT_TIMEOUT > patience\n[ "$1" = deploy ] || exec {OSLS} "$@"\n')
    osls.chmod(0o755)
    program = "from onceward.cli import main, project; project._package = lambda *_: {}; main()"
    with serve(site) as url:
        command, there = [sys.executable, "-c", program, "deploy"], environment | {"AWS_ENDPOINT_URL": url}
        for code, left in [(1, 1), (0, 0)]:
            with subprocess.Popen(command, env=there, stdin=subprocess.PIPE) as deploy:
                assert (deploy.wait(120), len(answers)) == (code, left)
    assert int(Path("patience").read_text()) > 900_000  # The function's own timeout.
