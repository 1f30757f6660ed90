"""Builds jobs, and works out what a worker would see."""

from __future__ import annotations

import re

from kfp_resources.files.policy import read_policy
from kfp_resources.jobs import Job, Role
from kfp_resources.jobs.backends import backend_named
from kfp_resources.jobs.blueprint import Blueprint
from kfp_resources.jobs.client import Submission
from kfp_resources.jobs.launcher import Invocation
from kfp_resources.jobs.model import literal_blueprint
from kfp_resources.jobs.step import launcher_step
from kfp_resources.package.jobs import JobStep
from kfp_resources.package.model import Call, Options
from kfp_resources.package.passes import transform
from kfp_resources.sizes.policy import Policy


def run_time(name: str) -> str:
    """A pipeline parameter as an f-string has it."""
    return f"{{{{pipelineparam:op=;name={name}}}}}"


def role(name="worker", command=("train",), **settings) -> Role:
    return Role(name, settings.pop("image", "app:1"), command, **settings)


def job(**settings) -> Job:
    return Job("train", [role(**settings)])


def expand(text: str, variables: dict[str, str]) -> str:
    """What the kubelet makes of an argument."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)


class OneJob:
    """A package whose only step is a job's launcher."""

    name = "pipeline"

    def __init__(self, name: str, launcher: dict) -> None:
        self.step = JobStep.of(name, launcher)
        self.call = Call(name, name, containers=self.step.roles)

    def repair(self):
        pass

    def pipelines(self):
        return [[self.call]]

    def containers(self):
        return self.step.roles

    def check(self, options):
        self.step.check(lambda word: [])

    def lower(self, options):
        self.step.lower(options)


def transformed(name: str, launcher: dict, options: Options) -> dict:
    """Runs the passes over a launcher's container, and returns it."""
    transform(OneJob(name, launcher), options)
    return launcher


def invocation(definition: Job, backend="job", options=None, **values: str) -> Invocation:
    """What the launcher is given when its run-time values are these."""
    step = launcher_step(definition, backend)
    inputs = {ref: f"<{ref}>" for ref in step.inputs}
    launcher = {"image": step.image, "command": step.command, "args": step.args(inputs, {}, "run")}
    transformed(step.name, launcher, options or Options())
    arguments = [expand(each, {"HOME": "/root"}) for each in launcher["args"]]
    assert "{{" not in "".join(arguments)
    given = {f"<{name}>": value for name, value in values.items()}
    return Invocation.parse([given.get(each, each) for each in arguments])


def launched(definition: Job, backend="job", options=None, **values: str) -> list[dict]:
    """The manifests that the launcher renders when its run-time values are these."""
    call = invocation(definition, backend, options, **values)
    blueprint = Blueprint.of(call.outline, call.inputs)
    return call.backend.render(blueprint, blueprint.unique_name("seed"))


def submission(definition: Job, backend="job", name=None, policy=None) -> Submission:
    """A job that has no run-time values, as the command line would submit it."""
    first, *_ = literal_blueprint(definition, policy or Policy()).attempts()
    return Submission.of(first, backend, name)


def render(definition: Job, *args, **options) -> list[dict]:
    return submission(definition, *args, **options).manifests


def submit(api, definition: Job, *args, **options):
    return submission(definition, *args, **options).create(api)


def under(**policy) -> Options:
    return Options(policy=read_policy(policy))


def pod_specs(manifest: dict, backend="job") -> list[dict]:
    return [template["spec"] for _, template in backend_named(backend).templates(manifest)]


def container(definition: Job, **values: str) -> dict:
    return pod_specs(launched(definition, **values)[0])[0]["containers"][0]


def env(spec: dict) -> dict:
    listed = spec["containers"][0]["env"]
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in listed}
