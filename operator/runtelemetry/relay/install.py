"""Copies the running Python, cut down to what the relay imports, with its own loader and libraries.

The copy needs nothing from the trainer's image, which may be built on musl or hold no libc at all.
"""

import json
import marshal
import os
import re
import shutil
import subprocess
import sys
from importlib.machinery import FrozenImporter, SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from runtelemetry.relay import launch

_PACKAGE_ROOT = Path(__file__).parents[2]
_TIMEOUT_SECONDS = 60
_BYTECODE_HEADER = MAGIC_NUMBER + bytes(12)  # The rest describes a source file, and the copy has none.

# All that the relay imports, at once or later.
_LIST_MODULES = """
import sys
sys.path.append(sys.argv[1])
import runtelemetry.relay.main, runtelemetry.relay.console, ast, resource, termios, json
print(json.dumps({name: vars(module).get("__file__") for name, module in sys.modules.items()}))
"""

# Stands in for the loader when there is no runtime, so that the trainer starts in any image with a shell.
_PASS_THROUGH = """#!/bin/sh
echo '[runtelemetry] the relay could not be installed; the console is neither throttled nor archived' >&2
while [ "$1" != -- ]; do shift; done
shift
exec "$@"
"""

# The image's LD_PRELOAD, LD_AUDIT and /etc/ld.so.preload are meant for the trainer. Their libraries are built
# for another libc, and would crash the relay. glibc has no switch to ignore them, so our copy of its loader
# is made to look for other names. A compiler stores a name as text, or as the operand of a comparison.
_RENAMED_IN_LOADER = (
    (rb"/etc/ld\.so\.preload", b"/dev/null/nothing_"),
    (rb"PREL", b"prel"),
    (rb"AUDI", b"audi"),
    (rb"(?<=[\xa0-\xbf])\x88\xa9\x72", b"\x89\xa9\x72"),  # On arm64, the instruction that loads "EL".
)


def install(directory: str | Path) -> None:
    """Does not raise: a failed init container would keep the trainer from ever starting."""
    runtime = Path(directory).absolute()
    umask = os.umask(0o022)  # The trainer may be any user.
    try:
        _copy_runtime(runtime)
        _try_out(runtime)
    except Exception as error:
        print(f"Cannot install the relay, so the trainer runs without it: {error!r}", file=sys.stderr)
        try:
            _replace_with_pass_through(runtime)
        except OSError as second_error:
            print(f"Cannot write to {runtime} at all: {second_error}", file=sys.stderr)
    finally:
        os.umask(umask)


def _copy_runtime(runtime: Path) -> None:
    executable = Path(sys.executable).resolve()
    extensions = _copy_modules(runtime)
    _write(runtime / launch.BOOT, _PACKAGE_ROOT / launch.BOOT)
    _write(runtime / launch.PYTHON, executable)
    # With this file beside it, Python searches only the folders that it names, and asks no questions.
    _write(runtime / f"{launch.PYTHON}._pth", b".\n")

    loader = _running_loader()
    libraries = {library for binary in (executable, *extensions) for library in _libraries(loader, binary)}
    for library in libraries:
        _write(runtime / launch.LIBRARIES / library.name, library)
    code = loader.read_bytes()
    for name, other in _RENAMED_IN_LOADER:
        code = re.sub(name, other, code)
    _write(runtime / launch.LOADER, code)


def _copy_modules(runtime: Path) -> list[Path]:
    """Returns the compiled extensions among them."""
    listing = _run(sys.executable, "-I", "-S", "-B", "-Xutf8", "-c", _LIST_MODULES, str(_PACKAGE_ROOT))
    extensions = []
    for name, file in json.loads(listing.stdout).items():
        if file is None or name in sys.builtin_module_names or FrozenImporter.find_spec(name):
            continue
        source, target = Path(file), runtime.joinpath(*name.split("."))
        if source.suffix == ".py":
            target = target / "__init__.pyc" if source.stem == "__init__" else target.with_suffix(".pyc")
            # The trainer waits for us, so the image's own bytecode is used where there is any.
            _write(target, _BYTECODE_HEADER + marshal.dumps(SourceFileLoader(name, file).get_code(name)))
        else:
            extensions.append(source)
            _write(target.with_suffix(".so"), source)
    return extensions


def _running_loader() -> Path:
    for mapping in Path("/proc/self/maps").read_text().splitlines():
        if found := re.search(r" (/.*/ld-[^/]*\.so[^/]*)$", mapping):
            return Path(found[1])
    raise FileNotFoundError("this Python has no dynamic loader")


def _libraries(loader: Path, binary: Path) -> list[Path]:
    listing = _run(str(loader), "--list", str(binary)).stdout
    return [Path(path) for path in re.findall(r"=> (/.*) \(0x", listing)]


def _try_out(runtime: Path) -> None:
    trial = runtime / "trial"
    command = [str(runtime / launch.LOADER), "--version"]
    try:
        wrapped = launch.wrap(command, '{"level": "INFO"}', str(trial), str(runtime))
        result = _run(*wrapped, environment={"LD_PRELOAD": "/a/library/of/the/trainer.so"})
    finally:
        shutil.rmtree(trial, ignore_errors=True)
    if result.stderr:
        print(f"The relay starts, but with a complaint: {result.stderr}", file=sys.stderr)


def _replace_with_pass_through(runtime: Path) -> None:
    # The disk may be full, and these are the large files.
    shutil.rmtree(runtime / launch.LIBRARIES, ignore_errors=True)
    (runtime / launch.PYTHON).unlink(missing_ok=True)
    _write(runtime / launch.LOADER, _PASS_THROUGH.encode())


def _run(*command: str, environment: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True, timeout=_TIMEOUT_SECONDS
    )


def _write(path: Path, content: bytes | Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # When a pod's sandbox is made anew, we run again over our own files.
    if isinstance(content, Path):
        shutil.copyfile(content, path)
    else:
        path.write_bytes(content)
    path.chmod(0o755)
