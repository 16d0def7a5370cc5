"""The names that release 0.1.0 derives from a host, a path or an inode, by its own formulas.

A sample holds a placeholder for each, so that it can be laid out anywhere as 0.1.0 would have written it
there. These formulas describe stored data. They must never follow a change in the product.
"""

import hashlib
from pathlib import Path

NAMESPACE, RUN = "default", "llama"
POD_FOLDER = f"{NAMESPACE}/{RUN}/rank-0"
STAGE = f"{NAMESPACE}/_runtelemetry/stage"


def label_key(key):
    """Where a folder store keeps an object's metadata."""
    return f"{STAGE}/{_digest(key)}.label"


def derived_names(site, host):
    """Each name by its placeholder, for rank 0 on `host` and the files as they are now."""
    uid, pod = _digest(repr((host, str(site.watched), NAMESPACE, RUN, 0))), f"on-{host}"
    names = {"<uid>": uid, "<pod folder>": f"{pod}.{uid[:8]}", "<pod>": pod, "<url>": site.url}
    names |= {"<state>": _digest(repr((uid, _destinations(site.spec)))), "<root>": str(site.root)}
    volume = _volume(site.watched)
    for name, path in site.files().items():
        status = path.stat()
        grows = "tfevents" in name or name.startswith("logs/")
        version = () if grows else (status.st_size, status.st_mtime_ns)
        names[f"<claim {name}>"] = _digest(repr((NAMESPACE, RUN, volume, name, version)))
        if "tfevents" not in name:
            names[f"<owner {name}>"] = _short_digest(NAMESPACE, pod, uid, 0, name)
            names[f"<version {name}>"] = _short_digest(
                name, status.st_ino, status.st_mtime_ns, status.st_size
            )
            names[f"<inode {name}>"] = str(status.st_ino)
    return names


def _destinations(spec):
    storage, vertex, logging = (spec.get(name) for name in ("storage", "vertex", "cloudLogging"))
    return (
        (storage["url"], "{namespace}/{run_name}/rank-{rank}", storage.get("endpoint", "")),
        vertex and (vertex["project"], "us-central1", vertex["tensorboard"], "{run_name}"),
        logging and (logging["project"], ""),
    )


def _volume(folder):
    """How a claim names the volume: the folder as its file system knows it, and for a disk, the boot."""
    mounts = [line.split(" ") for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    above = [words for words in reversed(mounts) if folder.is_relative_to(words[4])]
    words = max(above, key=lambda words: len(words[4]))
    kind, source = words[words.index("-") + 1 :][:2]
    place = Path(source.rpartition(":")[2], words[3].lstrip("/"), folder.relative_to(words[4]))
    local = kind in ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "ramfs", "overlay")
    return str(place), Path("/proc/sys/kernel/random/boot_id").read_text() if local else ""


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _short_digest(*parts):
    return hashlib.blake2b(ascii(parts).encode(), digest_size=10).hexdigest()
