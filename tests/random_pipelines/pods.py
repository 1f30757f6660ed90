"""What is compared: each pod's tags and sizes."""

import re
from fractions import Fraction
from typing import NamedTuple

IMAGE = "busybox:1.36"
UNITS = {
    "": 1,
    "m": Fraction(1, 1000),
    "k": 10**3,
    "M": 10**6,
    "Ki": 2**10,
    "Mi": 2**20,
    "Gi": 2**30,
}


class Pod(NamedTuple):
    """The tags in a pod's arguments, and its sizes as pairs such as ``("limits.cpu", 2)``."""

    tag: str
    sizes: tuple

    @classmethod
    def of(cls, arguments, requests=(), limits=()):
        requests, limits = _amounts(requests), _amounts(limits)
        # The API server copies a limit into a missing request, so the two cases look the same.
        sizes = {f"requests.{k}": v for k, v in requests.items() if v != limits.get(k)}
        sizes |= {f"limits.{k}": v for k, v in limits.items()}
        tags = set(re.findall(r"\btag-\w+", str(arguments)))
        return cls(" ".join(sorted(tags)), tuple(sorted(sizes.items())))

    def __repr__(self):
        sizes = ", ".join(f"{field}={float(amount):.12g}" for field, amount in self.sizes)
        return f"{self.tag} ({sizes or 'no sizes'})"


def _amounts(quantities):
    return {name: _amount(str(text)) for name, text in dict(quantities).items()}


def _amount(text):
    number = text.rstrip("mkKMGi")
    return Fraction(number) * UNITS[text.removeprefix(number)]


def pods_in(specs):
    """The pods of a random pipeline's own steps among some PodSpecs, sorted."""
    pods = []
    for spec in specs:
        for container in spec["containers"]:
            if container["name"] == "main" and IMAGE in container["image"]:
                words = [container.get("command"), container.get("args")]
                sizes = container.get("resources", {})
                pods.append(Pod.of(words, sizes.get("requests", {}), sizes.get("limits", {})))
    return sorted(pods)
