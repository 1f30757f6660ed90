"""A KFP server's REST routes, in the version that it has, through the client of either KFP."""

from __future__ import annotations

import importlib
import json
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from types import SimpleNamespace
from typing import Any, cast
from urllib.parse import urlencode
from warnings import catch_warnings, simplefilter

from kfp_resources.errors import ApiError, NotFound, ResourceError, Unreachable, WrongCall
from kfp_resources.kube import connect
from kfp_resources.kube.api import Api, Data, decode
from kfp_resources.kube.transports import Reply, Transport

V1, V2 = "v1beta1", "v2beta1"

_NO_HOST = "http://localhost"  # What the client is left with when it finds nothing.
_PAGE = 100
_PAUSES = (0.25, 1, 2, 4, 8)
_TIMEOUTS = (10, 120)  # Seconds to connect, and for each part of an answer.
_PASSING = (408, 429, 502, 503, 504)  # KFP's own 500 comes again.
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
        namespace: The user's, or empty.
    """

    def __init__(self, client: Any = None, *, token_file: str | None = None, **options: Any):
        options = {name: value for name, value in options.items() if value is not None}
        self._context = options.get("kube_context")
        self._api: Any = None
        client = client or self._log_in(token_file, options)
        # The client takes the namespace `kubeflow` for none.
        self.namespace: str = options.get("namespace") or client.get_user_namespace() or ""
        if self._api is None:
            self._meet(client)

    def get(self, path: str, version: str = "", **query: object) -> Data:
        """The answer of a route such as ``runs/ID``. An outage is waited out for some seconds."""
        for pause in _PAUSES:
            try:
                return self._json("GET", path, version, query)
            except Unreachable:
                time.sleep(pause)
        return self._json("GET", path, version, query)

    def post(
        self,
        path: str,
        body: Data | None = None,
        file: tuple[str, bytes] | None = None,
        **query: Any,
    ) -> Data:
        """Sends JSON or uploads a file, given by name and content. It is never sent twice."""
        if file:
            headers = {"Content-Type": "multipart/form-data"}
            form = [("uploadfile", (*file, "application/octet-stream"))]
            return self._json("POST", path, "", query, header_params=headers, post_params=form)
        return self._json("POST", path, "", query, body=body or {})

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

    def in_namespace(self) -> Data:
        """The part of a query that lists what is in the user's namespace."""
        if not self.namespace:
            return {}
        if self.version == V2:
            return {"namespace": self.namespace}
        key = "resource_reference_key"
        return {f"{key}.type": "NAMESPACE", f"{key}.id": self.namespace}

    def where(self, key: str, operation: str, **value: str) -> Data:
        """The part of a query that filters, as in ``where("name", "EQUALS", string_value="a")``."""
        predicate = {"key": key, "operation" if self.version == V2 else "op": operation, **value}
        text = json.dumps({"predicates": [predicate]})
        return {"filter": text.replace("%", "%25").replace("+", "%2B")}  # KFP unquotes it twice.

    def download(self, path: str, *, from_ui: bool = False, **query: object) -> bytes:
        """The body at a path from the root. KFP's UI has routes of its own, beside the API's."""
        host = self.host
        if from_ui and _SERVICE_PROXY.fullmatch(host):
            host = host.replace("/ml-pipeline:", "/ml-pipeline-ui:")
        reply = _checked(self.send("GET", host, _with_query(path, query)))
        if reply.is_web_page:
            raise NotFound("KFP answered with a web page")
        return b"".join(reply.pieces)

    def cluster(self) -> Api:
        """Kubernetes: the one that KFP is reached through, or else that of the kubeconfig."""
        if proxy := _SERVICE_PROXY.fullmatch(self.host):
            return Api(cast(Transport, _SameLogin(self, proxy[1])), self.namespace or proxy[2])
        return connect(self._context, self.namespace or None)

    def send(self, method: str, host: str, path: str, **content: object) -> Reply:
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
        path = _with_query(f"/apis/{version or self.version}/{path}", query)
        body = b"".join(_checked(self.send(method, self.host, path, **content)).pieces)
        answer = decode([body])
        if not answer and body.strip() != b"{}":
            raise ApiError(
                f"{self.host} does not answer as KFP's API does",
                "Check the address, and give a token or cookies if it leads to a login page",
            )
        return answer

    def _meet(self, client: Any) -> Data:
        """Finds the API's version, and returns what the server says of itself."""
        self._api = client.runs.api_client
        self.host: str = self._api.configuration.host.rstrip("/")
        self.version = V2
        try:
            try:
                return self._json("GET", "healthz", V2, {})
            except Unreachable as error:
                if not error.status:  # A wrong address is not worth waiting for.
                    raise
                return self.get("healthz")
        except NotFound:
            self.version = V1
            return self.get("healthz")

    def _log_in(self, token_file: str | None, options: Data) -> Any:
        import kfp  # This takes seconds, and a report on a file has no need of it.

        server = self
        has_host = options.get("host") or os.environ.get("KF_PIPELINES_ENDPOINT")

        class Client(kfp.Client):  # type: ignore[misc]
            def get_kfp_healthz(self) -> object:
                """KFP's own knows one backend, and answers a bad token with five tracebacks."""
                if self.runs.api_client.configuration.host == _NO_HOST and not has_host:
                    raise WrongCall("there is no kubeconfig by which to find KFP", "Give --host")
                return SimpleNamespace(multi_user=server._meet(self).get("multi_user"))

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


class _SameLogin:
    """Reads from the Kubernetes whose service proxy leads to KFP, with the login for that."""

    errors: tuple[type[Exception], ...] = ()
    namespace = ""

    def __init__(self, server: KfpServer, host: str) -> None:
        self._server, self.host = server, host

    @contextmanager
    def send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float
    ) -> Iterator[Reply]:
        yield self._server.send(method, self.host, path)


def _with_query(path: str, query: Mapping[str, object]) -> str:
    return f"{path}?{urlencode(query)}" if query else path


def _checked(reply: Reply) -> Reply:
    if reply.status < 300:
        return reply
    body = b"".join(reply.pieces)
    answer = decode([body])
    words = answer.get("message") or answer.get("error_message") or answer.get("error")
    if reply.status in (401, 403):
        remedy = "Check the token or cookies, and --namespace"
    elif "namespace" in str(words).lower() and reply.status in (400, 500):
        remedy = "Where KFP has several users, give --namespace"
    else:
        remedy = "" if words else "Check that --host is the address of KFP's API"
    text = str(words or ("" if b"<" in body else body[:200].decode(errors="replace"))).strip(". \n")
    kind = (
        Unreachable if reply.status in _PASSING else NotFound if reply.status == 404 else ApiError
    )
    error = kind(f"KFP answered {reply.status}" + (f": {text}" if text else ""), remedy)
    error.status, error.message, error.details = reply.status, text, answer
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
