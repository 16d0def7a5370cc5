"""Links the relay and the Python that runs this module into one static program. See runtime.c.

    python3 -m runtelemetry.relay.build PROGRAM

It needs gcc, and a Python whose static library has `select`, `math` and `fcntl` built in, as Debian's has.
"""

import json
import marshal
import subprocess
import sys
import sysconfig
import tempfile
from importlib.machinery import FrozenImporter
from pathlib import Path

from runtelemetry.relay import launch

_START = "import sys; from runtelemetry.relay.main import main; main(sys.argv[1:])"
# This imports all that the relay does, at once or later.
_LIST_MODULES = """
import sys
sys.path.append(sys.argv[1])
import runtelemetry.relay.main, runtelemetry.relay.console, ast, json
print(json.dumps({name: vars(module).get("__file__") for name, module in sys.modules.items()}))
"""


def build(program: Path) -> None:
    setting = sysconfig.get_config_var
    libraries = " ".join(map(setting, ("MODLIBS", "LIBS", "SYSLIBS"))).split()
    program.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "modules.h").write_text(_header(_sources()))
        _run(
            *("gcc", "-static", "-s", "-o", program, f"-I{folder}", f"-I{setting('INCLUDEPY')}"),
            Path(__file__).with_name("runtime.c"),
            Path(setting("LIBPL"), setting("LIBRARY")),
            *(word for word in libraries if word.startswith("-l")),
        )
        _try_out(program, folder)


def _sources() -> dict[str, Path]:
    """The modules to freeze. Those that are shared libraries only speed `json` up, and are left out."""
    listing = _run(sys.executable, *launch.PYTHON_FLAGS, "-c", _LIST_MODULES, Path(__file__).parents[2])
    return {
        name: Path(file)
        for name, file in json.loads(listing).items()
        if file and file.endswith(".py") and not FrozenImporter.find_spec(name)
    }


def _header(sources: dict[str, Path]) -> str:
    entries = []
    for name, source in sorted(sources.items()):
        code = marshal.dumps(compile(source.read_bytes(), name, "exec", optimize=2))
        literal = "".join(f"\\{byte:o}" for byte in code)
        is_package = int(source.stem == "__init__")
        entries.append(f'{{"{name}", (const unsigned char *)"{literal}", {len(code)}, {is_package}}},\n')
    return (
        f'#define START L"{_START}"\nstatic const struct _frozen MODULES[] = {{\n{"".join(entries)}{{0}}}};\n'
    )


def _try_out(program: Path, folder: str) -> None:
    """A relay that cannot work must fail the image's build, and not a trainer."""
    shown = _run(program, '{"level": "INFO"}', f"{folder}/spool", "--", "printf", r"DEBUG held\nshown\n")
    if shown != "shown\n":
        sys.exit(f"The relay was built, but it does not throttle. It printed {shown!r}.")


def _run(*command: str | Path) -> str:
    # The linker warns of glibc's functions that need shared libraries, of which the relay calls none.
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed with code {done.returncode}:\n{done.stderr}")
    return done.stdout


if __name__ == "__main__":
    build(Path(sys.argv[1]).absolute())
