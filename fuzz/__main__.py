"""Fuzz each target for a bounded time, with atheris.

An input that fails is saved in fuzz/found/TARGET/. Commit it with the fix: the unit tests replay that folder.
"""

import argparse
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from fuzz import TARGETS

FOUND = Path(__file__).with_name("found")
LIMITS = ("-max_len=2048", "-timeout=10", "-rss_limit_mb=512")


def fuzz(name, corpus, seconds):
    """Does not return: libFuzzer ends the process."""
    import atheris

    with atheris.instrument_imports(include=["runtelemetry", "fuzz"]):
        target = import_module(f"fuzz.{name}")
    for number, seed in enumerate(target.SEEDS):
        Path(corpus, f"seed-{number}").write_bytes(seed)
    (FOUND / name).mkdir(parents=True, exist_ok=True)
    options = (f"-max_total_time={seconds}", f"-artifact_prefix={FOUND / name}/", "-verbosity=0")
    atheris.Setup([name, corpus, *options, "-print_final_stats=1", *LIMITS], target.check)
    atheris.Fuzz()


def passes(name, seconds):
    print(f"Fuzzing {name} for {seconds} s", flush=True)
    with tempfile.TemporaryDirectory() as corpus:
        command = [sys.executable, "-m", "fuzz", name, f"--seconds={seconds}", f"--corpus={corpus}"]
        return subprocess.run(command).returncode == 0


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("target", nargs="?", choices=TARGETS, help="by default, all of them")
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    parser.add_argument("--corpus", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.corpus:
        fuzz(options.target, options.corpus, options.seconds)
    failed = [
        name
        for name in ([options.target] if options.target else TARGETS)
        if not passes(name, options.seconds)
    ]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. The inputs are in {FOUND}.")


if __name__ == "__main__":
    main()
