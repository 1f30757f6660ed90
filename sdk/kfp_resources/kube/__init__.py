"""The Kubernetes client. This module finds the cluster, and is quick to say when it is not there.

The client also runs inside pods, where it uses the standard library alone.
"""

from __future__ import annotations

import logging
import os
import re
from dataclasses import replace

from kfp_resources.errors import ApiError, Forbidden, NotFound, ResourceError, quote
from kfp_resources.kube.api import VERSION, Api, Data, asked_wait, decode
from kfp_resources.kube.transports import Kubeconfig, ServiceAccount, Transport
from kfp_resources.sizes.kubernetes import DNS_LABEL

FIRST_REPLY_SECONDS = 5

_log = logging.getLogger(__name__)


def connect(context: str | None = None, namespace: str | None = None) -> Api:
    """Finds the cluster as kubectl does, and checks that it answers.

    Args:
        context: A context of the kubeconfig; by default its current one.
        namespace: By default the context's or the pod's, and failing that ``default``.

    Raises:
        ResourceError: There is no usable configuration, or the server does not answer.
    """
    if namespace and not re.fullmatch(DNS_LABEL, namespace):
        raise ResourceError(
            f"{quote(namespace)} is not the name of a namespace",
            "Use up to 63 lower-case letters, digits and hyphens",
        )
    api = replace(find_cluster(context).in_namespace(namespace), on_retry=_log.warning)
    try:
        if "gitVersion" not in _version(api):
            raise api.foreign_reply(200)
    except NotFound:
        raise api.foreign_reply(404) from None
    except Forbidden:
        pass  # A cluster may keep even its version from a user.
    return api


def _version(api: Api) -> Data:
    """Gives up at once on a server that is silent, but waits for one that is busy."""
    try:
        return decode(api.stream("get", VERSION, timeout=FIRST_REPLY_SECONDS))
    except ApiError as error:
        if not (error.status and error.is_transient) or asked_wait(error):
            raise
    return api.call("get", VERSION)


def find_cluster(context: str | None = None, *, prefer_pod: bool = False) -> Api:
    """A client from the kubeconfig or, in a pod that has none, from the pod's service account.

    Args:
        prefer_pod: Whether the service account comes before ``~/.kube/config``.
    """
    named = os.environ.get("KUBECONFIG")
    usual = os.path.expanduser("~/.kube/config")  # noqa: PTH111 (Path's raises with no home)
    in_pod = ServiceAccount.is_mounted()
    transport: Transport
    if named or context or (not (in_pod and prefer_pod) and os.access(usual, os.F_OK)):
        transport = Kubeconfig(named or usual, context)
    elif in_pod:
        transport = ServiceAccount()
    else:
        raise ResourceError(
            f"there is no kubeconfig at {usual}, and no service account token",
            "Point KUBECONFIG at one or, in a pod, mount the token",
        )
    return Api(transport, transport.namespace)
