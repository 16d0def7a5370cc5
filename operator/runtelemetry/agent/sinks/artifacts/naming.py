"""The keys that a file's object may have."""

import hashlib
import posixpath
import re
from urllib.parse import quote

from runtelemetry.agent.discovery.files import WatchedFile
from runtelemetry.contract.settings import Identity, Storage
from runtelemetry.stores import layout
from runtelemetry.templates import FilePattern, identity_fields, remote_name

# Control characters, and the stand-ins for bytes that are not UTF-8.
_UNSTORABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


class Names:
    def __init__(self, storage: Storage, identity: Identity) -> None:
        self.folder = layout.pod_folder(storage, identity)
        self._fields = identity_fields(identity)
        self._rules = [(FilePattern(rule.include), rule.remote_name) for rule in storage.artifacts]

    def wanted(self, file: WatchedFile) -> str:
        """By the first rule that matches. With none, the file lies beside its events, as it does on disk."""
        for pattern, template in self._rules:
            if (captured := pattern.match(file.relative)) is not None:
                return _storable(remote_name(template, {**self._fields, **captured}, file.name))
        return _storable(posixpath.join(self.folder, file.name))


def owner(name: str, identity: Identity) -> str:
    """Stands for this file in this pod, and for no other."""
    return digest(identity.namespace, identity.pod, identity.pod_uid, identity.attempt, name)


def marked(key: str, mark: str) -> str:
    """A name beside `key`. Viewers go by endings such as .xplane.pb, so the mark comes before them all."""
    folder, leaf = posixpath.split(key)
    stem, dot, endings = leaf[1:].partition(".")
    return posixpath.join(folder, f"{leaf[0]}{stem}~{mark[:10]}{dot}{endings}")


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=10).hexdigest()


def _storable(key: str) -> str:
    key = _UNSTORABLE.sub(lambda match: quote(match[0], errors="surrogateescape"), key)
    folder, leaf = posixpath.split(key)
    return posixpath.join(folder, layout.not_events(leaf))
