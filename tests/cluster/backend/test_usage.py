"""The whole loop behind KFP's backend: run, `usage`, `learn`, and run again on less."""

import json

import pytest
from click.testing import CliRunner
from kfp import components, dsl

from kfp_resources import Compiler, Grow, Job, Role, job_op, quantity, set_resources
from kfp_resources.cli import main
from kfp_resources.usage.history import read_history
from tests.cluster.backend.steps import MI
from tests.cluster.harness import images
from tests.cluster.harness.kfp_runs import IS_KFP2
from tests.cluster.harness.planned import sizes

pytestmark = pytest.mark.node

SHARDS = [15_000, 30_000, 50_000, 75_000, 100_000]
WORK = """
import sys, time
held = b"x" * eval(sys.argv[1], {"rows": int(sys.argv[2])})
while time.process_time() < 0.5: pass
time.sleep(2)
"""


def holding(name, formula):
    """A component that needs as many bytes as a Python expression over `rows` gives."""
    command = ["python3", "-ISc", WORK, formula, {"inputValue": "rows"}]
    spec = {
        "name": name,
        "inputs": [{"name": "rows", "type": "Integer"}],
        "implementation": {"container": {"image": images.PYTHON, "command": command}},
    }
    return components.load_component_from_text(json.dumps(spec))


def oversized(shards):
    tokenize = holding("tokenize", "3000 * rows")
    embed = holding("embed", "(200 << 20) + 200 * rows")
    merge = holding("merge", "280 << 20")

    @dsl.pipeline(name="index-documents")
    def pipeline():
        with dsl.ParallelFor(shards) as rows:
            tokens = set_resources(tokenize(rows=rows), memory="2Gi", cpu=1, scales_with=rows)
            set_resources(embed(rows=rows), memory="1Gi", cpu=2, scales_with=rows).after(tokens)
        memory = {"memory": "512Mi"} if IS_KFP2 else {"memory": "256Mi", "on_oom": Grow()}
        set_resources(merge(rows=sum(shards)), cpu="500m", **memory)

    return pipeline


def cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result


def usage(kfp, *arguments):
    login = ["--existing-token", kfp.token, "--ssl-ca-cert", kfp.certificate]
    return json.loads(cli("usage", *arguments, "--host", kfp.host, *login, "--format=json").stdout)


def memory_requested(run, step=None):
    return [sizes(pod["spec"])["requests.memory"] for pod in run.pods(step)]


def test_the_next_run_succeeds_on_under_half_the_memory(kfp, tmp_path, monkeypatch):
    history, learnt = tmp_path / "history.csv", tmp_path / "sizes.yaml"
    first = kfp.submit(oversized(SHARDS), compiler=Compiler(record=True), enable_caching=False)
    assert first.wait().state == "SUCCEEDED", first.describe()

    assert usage(kfp, first.id, "--history", history)["not_read"] == []

    samples = [each for each in read_history(history) if each.step == "tokenize"]
    assert sorted(each.input for each in samples) == SHARDS
    for each in samples:
        assert (each.pipeline, each.image) == ("index-documents", images.PYTHON)
        assert (each.memory_request, each.memory_limit, each.cpu_request) == (2**31, 2**31, 1)
        # Argo's emissary, KFP's launcher and Python are in the container too.
        assert 0 < each.memory_peak - 3000 * each.input < 64 * MI

    cli("learn", history, "-o", learnt)
    compiler = Compiler(record=True, sizes=learnt)
    second = kfp.submit(oversized([20_000, 90_000]), compiler=compiler, enable_caching=False)

    assert second.wait().state == "SUCCEEDED", second.describe()
    for step in ("tokenize", "embed"):
        assert max(memory_requested(second, step)) < min(memory_requested(first, step)) / 2

    monkeypatch.setattr("kfp_resources.usage.server._PAGE", 1)
    both = usage(kfp, "--pipeline", "index-documents", "--last", 2, "--history", history)

    pods = len(memory_requested(first) + memory_requested(second))
    assert (both["runs"], both["total"]["attempts"]) == (2, pods)
    assert len(read_history(history)) == pods
    requests = [a.memory_request for a in read_history(history) if a.run == second.id]
    assert sorted(requests) == sorted(memory_requested(second))


def test_a_kill_and_the_workers_of_a_job_outlast_the_workflow(kfp, tmp_path):
    command = ["python3", "-ISc", WORK, "rows << 20", "256"]

    @dsl.pipeline(name="workers-and-a-kill")
    def pipeline(rows: int = 300):
        job = job_op(Job("fit", [Role("worker", images.PYTHON, command, replicas=2, memory="1Gi")]))
        greedy = holding("greedy", "rows << 20")(rows=rows).after(job)
        set_resources(greedy, memory="200Mi", scales_with=quantity(rows) * "1Mi")

    run = kfp.submit(pipeline, compiler=Compiler(record=True), enable_caching=False)
    assert run.wait().state == "FAILED", run.describe()
    kfp.node.delete("Workflow", run.workflow["metadata"]["name"], kfp.namespace)

    report = usage(kfp, run.id, "--history", tmp_path / "history.csv")

    *workers, greedy = read_history(tmp_path / "history.csv")
    assert report["not_read"] == []
    assert sorted((a.step, a.worker, a.state, a.memory_request) for a in workers) == [
        ("fit/worker", f"worker-{i}", "succeeded", 2**30) for i in range(2)
    ]
    assert [a.memory_peak / MI for a in workers] == pytest.approx([256, 256], rel=0.15)
    assert (greedy.state, greedy.input, greedy.memory_limit) == ("oom", 300 * MI, 200 * MI)
