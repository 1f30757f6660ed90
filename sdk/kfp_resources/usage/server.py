"""A KFP server's REST routes, in the version that it has, through the client of either KFP."""

from __future__ import annotations

import importlib
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlencode
from warnings import catch_warnings, simplefilter

from kfp_resources.errors import ApiError, NotFound, ResourceError, Unreachable, WrongCall
from kfp_resources.kube import connect
from kfp_resources.kube.api import Api, Data, decode
from kfp_resources.kube.transports import Reply

V1, V2 = "v1beta1", "v2beta1"

_NO_HOST = "http://localhost"  # What the client is left with when it finds nothing.
_PAGE = 100
_PAUSES = (0.25, 1, 2, 4, 8)
_TIMEOUTS = (10, 120)  # Seconds to connect, and for each part of an answer.
_ERRORS = {404: NotFound} | dict.fromkeys([408, 429, 502, 503, 504], Unreachable)  # A 500 stays.
_MOST_RESTARTS = 3
_SERVICE_PROXY = re.compile(r"(.*)/api/v1/namespaces/([^/]+)/services/[^/]+/proxy")


class KfpServer:
    """A request that fails raises an `ApiError`: `Unreachable` if it may succeed later.

    Args:
        client: A ``kfp.Client``. Without one, the other arguments make it. With no host, that tries
            KF_PIPELINES_ENDPOINT, the cluster that it runs in, and then the kubeconfig.
        token_file: For KFP's ``ServiceAccountTokenVolumeCredentials``.
        **options: For ``kfp.Client``, which finds the server and logs in. None is left out.

    Attributes:
        version: `V2` if the server has that API, and otherwise `V1`.
        health: What it says of itself, such as its ``tag_name``.
        scope: The part of a query that lists what is in the user's namespace, if there is one.
    """

    def __init__(self, client: Any = None, *, token_file: str | None = None, **options: Any):
        options = {name: value for name, value in options.items() if value is not None}
        self._context = options.get("kube_context")
        self._cluster: Api | ResourceError | None = None
        self._connecting = threading.Lock()
        self.version = ""
        client = client or self._log_in(token_file, options)
        if not self.version:
            self._meet(client)
        # The client takes the namespace `kubeflow` for none.
        self._namespace: str = options.get("namespace") or client.get_user_namespace() or ""
        self.scope: Data = {"namespace": self._namespace} if self._namespace else {}
        if self.scope and self.version == V1:
            key = "resource_reference_key"
            self.scope = {f"{key}.type": "NAMESPACE", f"{key}.id": self._namespace}

    def get(self, path: str, version: str = "", **query: object) -> Data:
        """The answer of a route such as ``runs/ID``. An outage is waited out for some seconds."""
        for pause in _PAUSES:
            try:
                return self._json("GET", path, version, query)
            except Unreachable as error:
                if path == "healthz" and not error.status:  # The address is wrong.
                    raise
                time.sleep(pause)
        return self._json("GET", path, version, query)

    def upload(self, path: str, package: str, **query: object) -> Data:
        """Posts a package. It is never sent twice."""
        headers = {"Content-Type": "multipart/form-data"}
        form = [("uploadfile", ("pipeline.yaml", package.encode(), "application/octet-stream"))]
        return self._json("POST", path, "", query, header_params=headers, post_params=form)

    def items(self, path: str, key: str, **query: object) -> Iterator[Data]:
        """The list `key` of as many pages as are taken. It starts again if the server asks."""
        first = query = {"page_size": _PAGE, **query}
        restarts = 0
        while True:
            try:
                page = self.get(path, "", **query)
            except ApiError as error:
                if "PAGINATION_RESTART" not in str(error.details) or restarts == _MOST_RESTARTS:
                    raise
                query, restarts = first, restarts + 1
                continue
            yield from page.get(key) or ()
            if not page.get("next_page_token"):
                return
            query = {**query, "page_token": page["next_page_token"]}
            if query.pop("filter", None):  # The token has both, and KFP finds that times differ.
                query.pop("sort_by", None)

    def download(self, path: str, query: Data) -> bytes:
        """The body at a path from the root. Any but those under ``/apis`` are routes of the UI."""
        host = self._host
        if _SERVICE_PROXY.fullmatch(host) and not path.startswith("/apis"):
            host = host.replace("/ml-pipeline:", "/ml-pipeline-ui:")
        reply = self._send("GET", host, f"{path}?{urlencode(query)}")
        if reply.is_web_page:
            raise NotFound("KFP answered with a web page")
        return _body(reply)

    def cluster(self) -> Api:
        """Kubernetes: the one that KFP is reached through, or else that of the kubeconfig."""
        if proxy := _SERVICE_PROXY.fullmatch(self._host):

            def send(method: str, path: str, *_: object) -> nullcontext[Reply]:
                return nullcontext(self._send(method, proxy[1], path))

            same_login: Any = SimpleNamespace(host=proxy[1], errors=(), send=send)
            return Api(same_login, self._namespace or proxy[2])
        with self._connecting:
            try:
                self._cluster = self._cluster or connect(self._context, self._namespace or None)
            except ResourceError as error:  # It is not worth a second wait.
                self._cluster = error
        if isinstance(self._cluster, ResourceError):
            raise ResourceError(self._cluster.problem)
        return self._cluster

    def _send(self, method: str, host: str, path: str, **content: object) -> Reply:
        """One request with the client's login, whatever the status of its answer."""
        with _explained(f"no answer from KFP at {host}"):
            try:
                reply = self._api.call_api(
                    path,
                    method,
                    auth_settings=["Bearer"],
                    _host=host,
                    _return_http_data_only=True,
                    _preload_content=False,
                    _request_timeout=_TIMEOUTS,
                    **content,
                )
                return Reply(reply.status, reply.headers, iter([reply.data]))
            except Exception as error:  # The generated client's ApiException.
                refusal: Any = error
                if not getattr(refusal, "status", None):
                    raise
                body = refusal.body or b""
                body = body if isinstance(body, bytes) else body.encode()
                return Reply(refusal.status, refusal.headers or {}, iter([body]))

    def _json(self, method: str, path: str, version: str, query: Data, **content: object) -> Data:
        path = f"/apis/{version or self.version}/{path}?{urlencode(query)}".removesuffix("?")
        body = _body(self._send(method, self._host, path, **content))
        answer = decode([body])
        if not answer and body.strip() != b"{}":
            raise ApiError(
                f"{self._host} does not answer as KFP's API does",
                "Check the address, and give a token or cookies if it leads to a login page",
            )
        return answer

    def _meet(self, client: Any) -> None:
        self._api = client.runs.api_client
        self._host: str = self._api.configuration.host.rstrip("/")
        self.version = V2
        try:
            self.health = self.get("healthz")
        except NotFound:
            self.version = V1
            self.health = self.get("healthz")

    def _log_in(self, token_file: str | None, options: Data) -> Any:
        import kfp  # This takes seconds, and a report on a file has no need of it.

        server = self
        has_host = options.get("host") or os.environ.get("KF_PIPELINES_ENDPOINT")

        class Client(kfp.Client):  # type: ignore[misc]
            def get_kfp_healthz(self) -> object:
                """KFP's own knows one backend, and answers a bad token with five tracebacks."""
                if self.runs.api_client.configuration.host == _NO_HOST and not has_host:
                    raise WrongCall("there is no kubeconfig by which to find KFP", "Give --host")
                server._meet(self)
                return SimpleNamespace(multi_user=server.health.get("multi_user"))

        is_kfp1 = kfp.__version__.startswith("1.")
        if is_kfp1 and "verify_ssl" in options:
            raise WrongCall("KFP 1.8's client always verifies a certificate", "Use --ssl-ca-cert")
        if token_file:
            logins = importlib.import_module("kfp.auth" if is_kfp1 else "kfp.client")
            options["credentials"] = logins.ServiceAccountTokenVolumeCredentials(token_file)
        # The client prints to standard output, and warns that it needs a backend of its own age.
        with _explained("cannot log in to KFP"), redirect_stdout(sys.stderr), catch_warnings():
            simplefilter("ignore", FutureWarning)
            return Client(**options)


def _body(reply: Reply) -> bytes:
    """Raises the server's own words if it has refused."""
    body = b"".join(reply.pieces)
    if reply.status < 300:
        return body
    answer = decode([body])
    words = answer.get("message") or answer.get("error_message") or answer.get("error")
    if reply.status in (401, 403):
        remedy = "Check the token or cookies, and --namespace"
    elif "SubjectAccessReview for user ''" in str(words):  # KFP 1.8 reads no token for an upload.
        remedy = "Log in at Kubeflow's gateway, and give that address and its --cookies"
    elif "namespace" in str(words).lower() and reply.status in (400, 500):
        remedy = "Where KFP has several users, give --namespace"
    else:
        remedy = "" if words else "Check that --host is the address of KFP's API"
    text = str(words or ("" if b"<" in body else body[:200].decode(errors="replace"))).strip(". \n")
    problem = f"KFP answered {reply.status}: {text}".removesuffix(": ")
    error = _ERRORS.get(reply.status, ApiError)(problem, remedy)
    error.status, error.details = reply.status, answer
    raise error


@contextmanager
def _explained(otherwise: str) -> Iterator[None]:
    """KFP's client fails with the errors of urllib3, of its generated code and of its logins."""
    try:
        yield
    except ResourceError:
        raise
    except Exception as error:
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:
            cause = inner
        reason = str(getattr(cause, "strerror", None) or cause).rstrip(".")
        raise Unreachable(f"{otherwise}: {reason}", "Check --host and the network") from error
