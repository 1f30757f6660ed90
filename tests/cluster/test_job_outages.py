"""The launcher behind a relay that fails in every way that a busy API server does."""

from __future__ import annotations

import contextlib
import http.client
import random
import ssl
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kfp_resources.jobs import Job
from kfp_resources.jobs.step import launcher_step
from tests.cluster.job_support import shell

pytestmark = pytest.mark.node


class FlakyRelay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self) -> None:
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.close_connection = True
        fault = server.rng.choice([429, 503, *[None] * 6])
        server.polls += "/jobs/counting" in self.path and server.faults["cut stream"] > 0
        if server.polls == 1 and "/jobs/counting" in self.path:
            fault = 401  # As from a server that has just started.
        if fault:
            server.faults["refused"] += 1
            self.send_error(fault)
            return
        upstream = http.client.HTTPSConnection(server.target, context=server.context, timeout=60)
        with contextlib.closing(upstream), contextlib.suppress(OSError):
            # As `kubectl proxy` does. The launcher sends no credentials over plain HTTP.
            headers = {**self.headers, "Authorization": f"Bearer {server.token}"}
            upstream.request(self.command, self.path, body or None, headers)
            reply = upstream.getresponse()
            if self.command == "POST" and reply.status == 201:
                server.faults["lost answer"] += 1
                return
            self.send_response(reply.status)
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("Connection", "close")
            self.end_headers()
            self.copy(reply, is_stream="follow=true" in self.path or "watch=" in self.path)

    def copy(self, reply, is_stream: bool) -> None:
        budget = 700 if is_stream else 2**24  # Streams break in the middle of a line.
        while piece := reply.read1(budget):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            if not (budget := budget - len(piece)):
                self.server.faults["cut stream"] += 1
                return
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_DELETE = relay

    def log_message(self, *arguments) -> None:
        """Keeps quiet."""


@pytest.fixture
def relay(node):
    with ThreadingHTTPServer(("127.0.0.1", 0), FlakyRelay) as server:
        server.target = node.server.removeprefix("https://")
        server.token = node.token
        server.context = ssl.create_default_context(cafile=node.certificate)
        server.context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        server.rng, server.faults, server.polls = random.Random(1), Counter(), 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_one_job_and_every_line_once(node, relay, tmp_path):
    namespace = node.namespace()
    kubeconfig = node.write_kubeconfig(
        server=f"http://127.0.0.1:{relay.server_port}", token=node.token, namespace=namespace
    )
    script = "for i in `seq 100`; do echo line $i; sleep 0.1; done"
    step = launcher_step(Job("counting", [shell(script)]))
    outputs = {name: str(tmp_path / name) for name in step.outputs}

    done = subprocess.run(
        [sys.executable, *step.command[1:], *step.args({}, outputs, "run")],
        env={"KUBECONFIG": str(kubeconfig)},
        capture_output=True,
        text=True,
        timeout=300,
    )

    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    lines = [line for line in done.stdout.splitlines() if line.startswith("[worker-0]")]
    assert lines == [f"[worker-0] line {i}" for i in range(1, 101)]
    (job,) = node.list("Job", namespace)
    assert (tmp_path / "name").read_text() == job["metadata"]["name"]
    assert (tmp_path / "state").read_text() == "Succeeded"
    assert set(relay.faults) == {"refused", "lost answer", "cut stream"}
