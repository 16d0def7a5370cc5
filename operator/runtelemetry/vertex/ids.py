"""Names in Vertex AI: valid, the same every time, and different for different things."""

import hashlib
import re

MAX_ID = 128
_REGION = re.compile(r"[a-z]{2,20}-[a-z]{2,20}[0-9]{1,2}")


def resource_id(name: str, limit: int = MAX_ID) -> str:
    """A valid name stays as it is. Others get a hash, so that `a_b` and `a.b` stay apart."""
    if len(name) <= limit and re.fullmatch(r"[a-z0-9][a-z0-9-]*", name):
        return name
    suffix = digest(name)[:10]
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower())[: limit - len(suffix) - 1]
    return f"{slug.strip('-')}-{suffix}".lstrip("-")


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:32]


def is_region(text: str) -> bool:
    return _REGION.fullmatch(text) is not None


def host(region: str) -> str:
    """Credentials are sent to this host, so the region must not be able to name another."""
    if not is_region(region):
        raise ValueError(f"{region!r} is not a Google Cloud region: use a name such as us-central1")
    return f"{region}-aiplatform.googleapis.com"


def location(project: str, region: str) -> str:
    return f"projects/{project}/locations/{region}"


def instance(project: str, region: str, name: str) -> str:
    """From a number, or from a name in one of Google's replies, which have the project's number in them."""
    return f"{location(project, region)}/tensorboards/{last_part(name)}"


def last_part(name: str) -> str:
    return name.rpartition("/")[2]


def experiment_link(region: str, experiment: str) -> str:
    return f"https://{region}.tensorboard.googleusercontent.com/experiment/{experiment.replace('/', '+')}"
