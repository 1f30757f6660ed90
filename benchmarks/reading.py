"""What `usage`, `usage_of`, `why` and `tune` cost against the tests' stand-in for KFP's server.

Each figure is the CPU time of a process, imports included, and its number of requests. The usual
size is 3 pipelines of 10 steps with 30 runs each, and a failed run of 100 pods.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import KFP, LITERAL, OURS, STEPS, cpu_seconds, write_pipeline
from tests.kfp_stand_in import WithUploads, log_of, running

SIZES = {"Small": (1, 1, 1), "Usual": (3, 30, 100), "Ten times": (30, 30, 1000)}
KILLED = {"phase": "Failed", "message": "OOMKilled (exit code 137)", "templateName": "train"}
USAGE_OF = """
import sys, kfp, kfp_resources
kfp_resources.usage_of(client=kfp.Client(sys.argv[1]), since="2020-01-01").to_html()
"""


def measure(package: str, pipelines: int, runs: int, pods: int) -> Iterator[tuple[str, str]]:
    with running(WithUploads) as server, tempfile.TemporaryDirectory() as folder:
        for number in range(pipelines * runs):
            name, run = f"p{number % pipelines}", f"r{number}"
            if number < pipelines:
                server.upload(name, "first", package.replace("bench", name))
            server.add(run, *(log_of(f"step-{step}") for step in range(10)), pipeline=name)
            source = {"pipeline_id": name, "pipeline_version_id": f"{name}-v1"}
            server.rows[run] = {"pipeline_version_reference": source}
            server.packages[run] = server.uploads[name][0]["text"]
        server.add("failed", *[("", KILLED)] * pods, phase="Running", minutes=(-2, -1))
        host, history = ["--host", server.host], ["--history", Path(folder, "history.csv")]
        commands = {
            "`usage --history`, at first": [OURS, "usage", *host, *history],
            "`usage --history`, again": [OURS, "usage", *host, *history],
            "`usage_of`": [sys.executable, "-c", USAGE_OF, server.host],
            "`why`": [OURS, "why", "failed", *host],
            "`tune --all`": [OURS, "tune", "--all", *host],
            "`tune --all --history`": [OURS, "tune", "--all", *host, *history],
        }
        for label, command in commands.items():
            server.requests.clear()
            yield label, f"{cpu_seconds(command):.1f} s, {len(server.requests):,}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        body, package = STEPS.format(count=10, size=LITERAL), Path(folder, "p.yaml")
        source = write_pipeline(Path(folder, "p.py"), "rows: int = 1", body)
        cpu_seconds([OURS, "compile", source, "--record", "-o", package])
        columns = [dict(measure(package.read_text(), *size)) for size in SIZES.values()]
    print(f"| KFP {KFP} | {' | '.join(SIZES)} |\n|---|---|---|---|")
    for label in columns[0]:
        print(f"| {label} | {' | '.join(column[label] for column in columns)} |")


if __name__ == "__main__":
    main()
