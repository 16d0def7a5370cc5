"""The static relay, in a root that holds nothing else but busybox."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from dev import UnavailableError
from dev.images import build_relay
from runtelemetry.relay import files, install, launch
from testkit import skipping_if_unavailable, wait_for
from testkit.fakes.console import ORBAX

NOBODY = 65534


def needs(condition, what):
    with skipping_if_unavailable():
        if not condition:
            raise UnavailableError(f"this test needs {what}")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with skipping_if_unavailable():
        return build_relay(tmp_path_factory.mktemp("built"))


@pytest.fixture(scope="module")
def runtime(built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    install.install(folder, built)
    return folder


def static_busybox():
    busybox = shutil.which("busybox")
    needs(busybox and subprocess.run(["ldd", busybox], capture_output=True).returncode, "a static busybox")
    return busybox


def image_with(built, root):
    """An image with a static shell, no libc, and the installed relay."""
    needs(os.geteuid() == 0, "root, for chroot")
    for folder in ("bin", "etc", "proc", "console"):
        (root / folder).mkdir()
    root.chmod(0o755)
    (root / "console").chmod(0o777)
    shutil.copy(static_busybox(), root / "bin")
    (root / "bin/sh").symlink_to("busybox")
    (root / "relay").mkdir()
    umask = os.umask(0o077)
    try:
        install.install(root / "relay", built)
    finally:
        os.umask(umask)


def wrapped(script):
    settings = '{"level": "INFO"}'
    return launch.wrap(
        ["sh", "-c", script], settings, "/console/trainer", "/relay", archive=True, checkpoints=True
    )


def test_it_runs_as_another_user_in_an_image_with_no_libc(built, tmp_path):
    image_with(built, tmp_path)
    (tmp_path / "etc/ld.so.preload").write_text("/lib/libvgpu.so\n")
    command = [
        "chroot",
        f"--userspec={NOBODY}:{NOBODY}",
        tmp_path,
        *wrapped("echo DEBUG x; busybox cat; exit 42"),
    ]
    result = subprocess.run(command, input=ORBAX, capture_output=True)
    assert (result.returncode, result.stdout) == (42, ORBAX)
    assert result.stderr.startswith(b"[runtelemetry] held back 1 line ")
    assert (tmp_path / "console/trainer" / files.CHECKPOINTS).stat().st_size


def test_as_first_process_it_reaps_orphans_and_reports_a_signal_as_a_shell_does(built, tmp_path):
    image_with(built, tmp_path)
    unshare = ["unshare", "--pid", "--kill-child", "--mount-proc", f"--root={tmp_path}"]
    needs(subprocess.run([*unshare, "/bin/sh", "-c", ":"]).returncode == 0, "PID namespaces")
    script = """
        orphan=$(busybox true 0<&0 & echo $!)
        while [ -e /proc/$orphan ]; do busybox sleep 0.01; done
        echo $PPID $$ $(busybox cut -d' ' -f5,6 /proc/$$/stat); read -r never
    """
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/null").touch()
    with subprocess.Popen(
        [*unshare, *wrapped(script)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        parent, pid, group, session = process.stdout.readline().split()
        assert (parent, group, session) == (b"1", pid, pid)
        relay = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        os.kill(relay, signal.SIGTERM)
        assert process.wait() == 143


def test_what_is_written_to_the_first_processs_streams_is_throttled_and_archived(built, tmp_path):
    image_with(built, tmp_path)
    unshare = ["unshare", "--pid", "--kill-child", "--mount-proc", f"--root={tmp_path}"]
    needs(subprocess.run([*unshare, "/bin/sh", "-c", ":"]).returncode == 0, "PID namespaces")
    script = "echo DEBUG x > /proc/1/fd/1; echo out > /proc/1/fd/1; echo err > /proc/1/fd/2"
    result = subprocess.run([*unshare, *wrapped(script)], capture_output=True)
    assert result.stdout == b"out\n"
    assert result.stderr.startswith(b"err\n[runtelemetry] held back 1 line ")
    assert (tmp_path / "console/trainer" / files.segment_name(0)).read_bytes() == b"DEBUG x\nout\nerr\n"


def test_the_trainers_loader_variables_reach_it_and_leave_us_alone(runtime, tmp_path):
    (tmp_path / "libc.so.6").write_bytes(b"built for another system")
    variables = {
        "LD_PRELOAD": "/opt/libtcmalloc.so",
        "LD_AUDIT": "/opt/audit.so",
        "LD_LIBRARY_PATH": str(tmp_path),
        "PYTHONHOME": "/nowhere",
        "LC_ALL": "ja_JP.eucJP",
    }
    trainer = [static_busybox(), "cat", "/proc/self/environ"]
    command = launch.wrap(trainer, "{}", str(tmp_path / "spool"), str(runtime))
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("".join(f"{k}={v}\0" for k, v in variables.items()), "")


def test_all_that_the_relay_imports_late_is_installed(runtime, tmp_path):
    _, terminal = descriptors = os.openpty()
    settings = r'{"interval": {"steps": 5}, "stepPattern": "(\\d+)"}'
    trainer = ["sh", "-c", "cat; kill -TERM $$"]
    command = launch.wrap(trainer, settings, str(tmp_path), str(runtime), archive=True, checkpoints=True)
    result = subprocess.run(command, input=ORBAX, stdout=terminal, stderr=subprocess.PIPE)
    for descriptor in descriptors:
        os.close(descriptor)
    assert (result.returncode, result.stderr) == (-signal.SIGTERM, b"")
    assert (tmp_path / files.CHECKPOINTS).stat().st_size


def test_installing_again_does_not_disturb_a_running_relay(built, runtime, tmp_path):
    command = launch.wrap(["cat"], "{}", str(tmp_path), str(runtime))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        wait_for((tmp_path / files.COUNTS).exists, "the relay")
        install.install(runtime, built)
        assert process.communicate(b"still here\n")[0] == b"still here\n"
    assert (runtime / launch.PROGRAM).read_bytes().startswith(b"\x7fELF")


def test_when_the_relay_cannot_be_copied_the_trainer_still_runs(tmp_path, capsys):
    install.install(tmp_path, tmp_path / "missing")
    assert "Cannot install the relay" in capsys.readouterr().err
    trainer = ["sh", "-c", 'printf "<%s>" "$@"; exit 42', "sh", "a b", "--"]
    result = subprocess.run(launch.wrap(trainer, "{}", "/spool", str(tmp_path)), capture_output=True)
    assert (result.returncode, result.stdout) == (42, b"<a b><-->")
    assert b"neither throttled nor archived" in result.stderr
