"""Reads the API server's refusal of a dry run."""

from __future__ import annotations

import re
from collections.abc import Sequence

from kfp_resources.errors import ApiError
from kfp_resources.plan.cluster import quotas
from kfp_resources.plan.cluster.findings import Finding, Topic
from kfp_resources.plan.cluster.unknowns import Draft

# Admission plugins all refuse with one status, so only the server's words tell them apart.
_NO_ACCOUNT = re.compile(r'serviceaccount "([^"]+)" not found')
_TOPICS: dict[Topic, str] = {
    "quota": "^failed quota",
    "limits": "(usage|ratio) per (Container|Pod) is|must be less than or equal to",
    "queue": "unable to find job queue|can only submit job to queue with state",
}


def missing_account(refusal: ApiError) -> str | None:
    match = _NO_ACCOUNT.search(refusal.message)
    return match[1] if match else None


def missing_namespace(refusal: ApiError) -> str | None:
    details = refusal.details or {}
    is_missing = refusal.status == 404 and details.get("kind") == "namespaces"
    return str(details["name"]) if is_missing else None


def read_refusal(refusal: ApiError, draft: Draft) -> list[Finding]:
    # The name in the message is ours, or the server's own invention.
    reason = re.sub(
        r'^\S+ "[^"]*" is (forbidden|invalid): ', "", refusal.message or refusal.problem
    )
    if exceeded := quotas.read_refusal(reason):
        return [finding for finding in exceeded if not draft.may_explain(finding.message)]
    topic = next((each for each, words in _TOPICS.items() if re.search(words, reason)), None)
    if draft.may_explain(reason):
        doubt = f"the dry run, made without the values not yet known, was refused: {reason}"
        return [Finding("warning", doubt, topic or "other")]
    return [Finding("error", f"the cluster refuses it: {reason}", topic or "other")]


def merge(ours: Sequence[Finding], servers: Sequence[Finding]) -> list[Finding]:
    """Our findings, which name the rule, and those of the server's that tell something new."""
    said = {(finding.topic, finding.severity) for finding in ours}
    said |= {(topic, "warning") for topic, _ in said}
    return [*(f for f in servers if (f.topic, f.severity) not in said), *ours]
