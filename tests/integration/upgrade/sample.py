"""Packs what release 0.1.0 left at a site into one file, and lays such a file out at another site.

A sample is gzipped JSON. Bytes are Latin-1 text in it, so that one search replaces a name wherever it stands.
"""

import gzip
import json
import os
import re
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
from google.protobuf.message_factory import GetMessageClass

from tests.integration.upgrade.released import derived_names, label_key
from tests.integration.upgrade.site import files_below

SAMPLES = Path(__file__).with_name("samples")


def save(site, name):
    names = derived_names(site, socket.gethostname())
    objects = {key: [_text(data), _metadata(site, key)] for key, data in site.objects().items()}
    state = {key: _read_state(path) for key, path in files_below(site.state).items()}
    placeholders = {value: placeholder for placeholder, value in names.items()}
    placeholders |= {site.store.head(key).tag: f"<tag {_replaced(key, placeholders)}>" for key in objects}
    resources = [each for found in site.vertex.tensorboard.children.values() for each in found.values()]
    sample = {
        "files": {
            key: [_text(path.read_bytes()), path.stat().st_mtime_ns] for key, path in site.files().items()
        },
        "objects": _replaced(objects, placeholders),
        "state": _replaced(state, placeholders),
        "vertex": [[each.DESCRIPTOR.name, _text(each.SerializeToString())] for each in resources],
        "points": site.points,
        "entries": site.entries,
    }
    (SAMPLES / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(sample, indent=1).encode(), mtime=0))


def lay_out(site, name, host, with_state):
    """As if 0.1.0 had run here under the host name `host`."""
    sample = json.loads(gzip.decompress((SAMPLES / f"{name}.json.gz").read_bytes()))
    for key, (data, modified_ns) in sample["files"].items():
        _write(site.watched / key, _bytes(data))
        os.utime(site.watched / key, ns=(modified_ns, modified_ns))
    names = derived_names(site, host)
    for key, (data, metadata) in sample["objects"].items():
        here, data, metadata = _replaced([key, data, metadata], names)
        names[f"<tag {key}>"] = _put(site, here, _bytes(data), metadata)
    for key, content in _replaced(sample["state"], names).items() if with_state else ():
        _write_state(site.state / key, content)
    instance = site.vertex.instances()[0].DESCRIPTOR
    for kind, data in sample["vertex"]:
        descriptor = instance.file.pool.FindMessageTypeByName(f"{instance.file.package}.{kind}")
        resource = GetMessageClass(descriptor).FromString(_bytes(data))
        site.vertex.tensorboard.children.setdefault(resource.name.rpartition("/")[0], {})[resource.name] = (
            resource
        )
    site.points += map(tuple, sample["points"])
    site.entries += sample["entries"]


def _replaced(value, names):
    """A name is found only as a whole word, since an inode's digits may also stand inside a longer number."""
    quoted = {json.dumps(old)[1:-1]: json.dumps(new)[1:-1] for old, new in names.items()}
    # A name within a JSON file is quoted twice.
    quoted |= {json.dumps(old)[1:-1]: json.dumps(new)[1:-1] for old, new in quoted.items()}
    either = "|".join(map(re.escape, sorted(quoted, key=len, reverse=True)))
    return json.loads(
        re.sub(rf"(?<!\w)(?:{either})(?!\w)", lambda found: quoted[found[0]], json.dumps(value))
    )


def _metadata(site, key):
    if not site.url.startswith("file://"):
        return dict(site.store.head(key).metadata)
    label = site.root / "bucket" / label_key(key)
    return json.loads(label.read_bytes())["metadata"] if label.exists() else {}


def _put(site, key, data, metadata):
    """Returns the object's tag. A folder is written without the product, whose way of doing so may change."""
    if not site.url.startswith("file://"):
        return site.store.put(key, data, metadata=metadata).tag
    _write(site.root / "bucket" / key, data)
    if metadata:
        _write(
            site.root / "bucket" / label_key(key),
            msgspec.json.encode({"size": len(data), "metadata": metadata}),
        )
    status = (site.root / "bucket" / key).stat()
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"


def _read_state(path):
    """A database goes as its statements and rows, since names of another length would break its pages."""
    if path.suffix != ".db":
        return "" if path.suffix == ".db-journal" else _text(path.read_bytes())
    with closing(sqlite3.connect(path)) as sql:
        schema = sql.execute("SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL").fetchall()
        rows = {
            table: [
                [_from_cell(table, cell) for cell in row] for row in sql.execute(f"SELECT * FROM {table}")
            ]
            for kind, table, _ in schema
            if kind == "table"
        }
    return {"schema": [statement for *_, statement in schema], "rows": rows}


def _write_state(path, content):
    if isinstance(content, str):
        _write(path, _bytes(content))
        return
    _write(path, b"")
    with closing(sqlite3.connect(path)) as sql, sql:
        sql.executescript(";".join(content["schema"]))
        for table, rows in content["rows"].items():
            for row in rows:
                sql.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", [*map(_to_cell, row)])


def _from_cell(table, cell):
    if not isinstance(cell, bytes):
        return cell
    return {"msgpack": msgspec.msgpack.decode(cell)} if table == "sent" else {"hex": cell.hex()}


def _to_cell(value):
    if not isinstance(value, dict):
        return value
    return msgspec.msgpack.encode(value["msgpack"]) if "msgpack" in value else bytes.fromhex(value["hex"])


def _write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def _text(data):
    """The 5 MiB of zeros that pad an S3 object go as their number."""
    return len(data) if len(data) > 2**20 and not any(data) else data.decode("latin-1")


def _bytes(text):
    return bytes(text) if isinstance(text, int) else text.encode("latin-1")
