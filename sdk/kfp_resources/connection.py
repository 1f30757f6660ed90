"""The user's cluster: found as kubectl finds it, and quick to say when it is not there."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import urllib3
from kubernetes.client import ApiClient, Configuration
from kubernetes.client.rest import ApiException
from kubernetes.config import incluster_config, kube_config

from kfp_resources.sizing.errors import ResourceError, quote

CONNECT_SECONDS = 4
FIRST_REPLY_SECONDS = 5
REPLY_SECONDS = 35  # An admission webhook may take 30.

_NAMESPACE = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


class Reply(NamedTuple):
    """An API server's answer. The body of a refusal is a Status, which has a `message`."""

    status: int
    body: dict[str, Any]

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def message(self) -> str:
        return str(self.body.get("message") or f"the server answered with status {self.status}")


class Connection(NamedTuple):
    """A client for a cluster that answers, and the namespace to work in."""

    client: ApiClient
    namespace: str

    def request(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | None = None,
        query: Mapping[str, object] | None = None,
        *,
        seconds: float = REPLY_SECONDS,
    ) -> Reply:
        """Sends plain JSON and returns plain JSON, whatever the status.

        Raises:
            ResourceError: The server did not answer, or does not accept the credentials.
        """
        host = self.client.configuration.host
        try:
            response = self.client.call_api(
                path,
                method,
                query_params=list((query or {}).items()),
                header_params={"Accept": "application/json", "Content-Type": "application/json"},
                body=body,
                auth_settings=["BearerToken"],
                _return_http_data_only=True,
                _preload_content=False,
                _request_timeout=(CONNECT_SECONDS, seconds),
            )
            reply = Reply(response.status, _decode(response.data))
        except ApiException as refusal:
            reply = Reply(refusal.status, _decode(refusal.body))
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise ResourceError(
                f"cannot reach the cluster at {host}: {_cause(error)}",
                "Check the network and the kubeconfig, or choose another --context",
            ) from error
        if reply.status == 401:
            raise ResourceError(f"the cluster at {host} refuses your credentials", "Log in again")
        return reply


class _Client(ApiClient):  # type: ignore[misc]
    """A client whose calls time out unless told otherwise. A stream may stay silent for ever."""

    def call_api(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("_request_timeout") is None:
            streams = not kwargs.get("_preload_content", True)
            kwargs["_request_timeout"] = (CONNECT_SECONDS, None if streams else REPLY_SECONDS)
        return super().call_api(*args, **kwargs)


def connect(context: str | None = None, namespace: str | None = None) -> Connection:
    """Connects through the kubeconfig or, in a pod that has none, as the pod's service account.

    Args:
        context: A context of the kubeconfig; by default its current one.
        namespace: By default the context's or the pod's, and failing that ``default``.

    Raises:
        ResourceError: There is no usable configuration, or the server does not answer.
    """
    if namespace and not _NAMESPACE.fullmatch(namespace):
        raise ResourceError(
            f"{quote(namespace)} is not the name of a namespace",
            "Use up to 63 lower-case letters, digits and hyphens",
        )
    configuration = Configuration()
    configuration.retries = 0
    named = os.environ.get("KUBECONFIG")
    usual = os.path.expanduser("~/.kube/config")  # noqa: PTH111 (Path's raises with no home)
    own_namespace: str | None
    if "KUBERNETES_SERVICE_HOST" in os.environ and not (named or context or Path(usual).exists()):
        own_namespace = _load_service_account(configuration)
    else:
        own_namespace = _load_kubeconfig(configuration, named or usual, context)
    connection = Connection(_Client(configuration), namespace or own_namespace or "default")
    _check_server(connection)
    return connection


def _load_kubeconfig(configuration: Configuration, paths: str, context: str | None) -> str | None:
    try:
        files = kube_config.KubeConfigMerger(paths)
        if files.config is None:
            raise ResourceError(f"there is no kubeconfig at {paths}", "Point KUBECONFIG at one")
        loader = kube_config.KubeConfigLoader(
            files.config,
            active_context=_choose_context(files.config.value, context),
            config_base_path=None,
            config_persister=files.save_changes,  # Keeps a token that had to be refreshed.
        )
        loader.load_and_set(configuration)
        namespace: str | None = loader.current_context["context"].get("namespace")
        return namespace
    except ResourceError:
        raise
    except Exception as error:  # The loader meets a malformed file with whatever Python raises.
        reason = " ".join(str(error).split()).rstrip(".")
        raise ResourceError(
            f"cannot use the kubeconfig {paths}: {reason}", "Check it with `kubectl config view`"
        ) from error


def _choose_context(config: Mapping[str, Any], wanted: str | None) -> str:
    names = [context["name"] for context in config["contexts"]]
    chosen: str | None = wanted or config.get("current-context")
    if not chosen or chosen not in names:
        lack = f"context {quote(chosen)}" if chosen else "current context"
        remedy = f"Give --context one of {', '.join(names)}" if names else "Add one"
        raise ResourceError(f"the kubeconfig has no {lack}", remedy)
    return chosen


def _load_service_account(configuration: Configuration) -> str:
    try:
        incluster_config.load_incluster_config(configuration)
        token = Path(incluster_config.SERVICE_TOKEN_FILENAME)
        return token.with_name("namespace").read_text().strip()
    except (incluster_config.ConfigException, OSError) as error:
        raise ResourceError(
            "there is no kubeconfig, and this pod has no usable service account token",
            "Mount the token, or point KUBECONFIG at a kubeconfig",
        ) from error


def _check_server(connection: Connection) -> None:
    reply = connection.request("GET", "/version", seconds=FIRST_REPLY_SECONDS)
    # A cluster may keep even its version from a user.
    if "gitVersion" not in reply.body and reply.status != 403:
        raise ResourceError(
            f"{connection.client.configuration.host} does not answer like a Kubernetes API server "
            f"(status {reply.status})",
            "Check the kubeconfig, or choose another --context",
        )


def _decode(data: bytes | str | None) -> dict[str, Any]:
    try:
        body = json.loads(data or "")
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def _cause(error: BaseException) -> str:
    """The innermost reason, without urllib3's pools and object addresses around it."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    reason = getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error
    return str(reason).rstrip(".")
