"""A real Ceph with nothing in it: one monitor, one disk that is kept in memory, and the S3 gateway."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dev.processes import background, free_port, run
from dev.s3 import GUEST, GUEST_SECRET, S3Server
from dev.tools import ceph_folder

# No manager runs, and with it goes the module that reports to Ceph's makers.
_CONFIG = """
[global]
fsid = {fsid}
mon host = {monitor}
public addr = 127.0.0.1
cluster addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
ms mon client mode = crc
run dir = {folder}
crash dir = {folder}
admin socket =
log file =
mon cluster log file =
keyring = /dev/null
plugin dir = {libraries}/ceph
erasure code dir = {libraries}/ceph/erasure-code
osd class dir = {libraries}/rados-classes
mon data = {folder}/mon
mon data avail crit = 0
paxos propose interval = 0.01
paxos min wait = 0.001
osd data = {folder}/osd
osd objectstore = memstore
memstore device bytes = 8589934592
osd crush update on start = false
osd class update on start = false
osd crush chooseleaf type = 0
osd pool default size = 1
osd pool default pg num = 1
osd pool default pg autoscale mode = off
rgw data = {folder}
rgw frontends = beast endpoint={gateway} tcp_nodelay=1
rgw thread pool size = 16
rgw override bucket index max shards = 1
rgw enable gc threads = false
rgw enable lc threads = false
"""


@contextmanager
def running_ceph() -> Iterator[S3Server]:
    """It ends by SIGKILL."""
    root, gateway, monitor = ceph_folder(), f"127.0.0.1:{free_port()}", f"[v2:127.0.0.1:{free_port()}]"
    (libraries,) = (each.parent for each in root.glob("usr/lib/*/rados-classes"))
    server, fsid = S3Server(f"http://{gateway}"), uuid.uuid4()
    with tempfile.TemporaryDirectory(prefix="ceph-") as folder, ExitStack() as daemons:
        config = Path(folder, "ceph.conf")
        config.write_text(
            _CONFIG.format(fsid=fsid, monitor=monitor, folder=folder, libraries=libraries, gateway=gateway)
        )
        search_path = f"{libraries}:{libraries}/ceph:{root}/lib/{libraries.name}"
        variables = {"CEPH_CONF": str(config), "LD_LIBRARY_PATH": search_path}
        options = {"cwd": folder, "env": os.environ | variables}

        def command(program: str, *arguments: object) -> None:
            run(root / "usr/bin" / program, *arguments, timeout=240, **options)

        def daemon(program: str, *arguments: object, **readiness) -> None:
            words = [root / "usr/bin" / program, "-f", *arguments]
            daemons.enter_context(background(words, Path(folder, f"{program}.log"), **readiness, **options))

        # Both maps are made beforehand, since the `ceph` command needs the system's own Python.
        command("monmaptool", "--create", "--fsid", fsid, "--addv", "a", monitor, "monmap")
        command("osdmaptool", "--createsimple", 1, "osdmap")
        command("ceph-mon", "--mkfs", "-i", "a", "--monmap", "monmap", "--osdmap", "osdmap")
        daemon("ceph-mon", "-i", "a")
        Path(folder, "osd").mkdir()
        command("ceph-osd", "--mkfs", "-i", 0, "--no-mon-config")
        daemon("ceph-osd", "-i", 0)
        for name, secret in ((server.access_key, server.secret_key), (GUEST, GUEST_SECRET)):
            keys = (f"--access-key={name}", f"--secret={secret}", "--max-buckets=0")
            command("radosgw-admin", "user", "create", f"--uid={name}", f"--display-name={name}", *keys)
        daemon("radosgw", ready=server.listens)
        yield server
