"""The message classes of google-cloud-aiplatform, without the rest of it.

Importing anything from `aiplatform_v1` first runs its `__init__`, which loads the clients of some forty
services: 90 MiB in every training pod. The modules that define the messages need none of that.
"""

import functools
import importlib
import importlib.util
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_PACKAGE = "google.cloud.aiplatform_v1"
_MODULES = ("tensorboard_service", "metadata_service", "tensorboard")
_importing = threading.Lock()


@functools.cache
def message(name: str) -> Any:
    """The raw protobuf class, which is several times faster than the SDK's wrapper around it."""
    with _importing, _unexecuted(_PACKAGE), _unexecuted(f"{_PACKAGE}.types"):
        modules = [importlib.import_module(f"{_PACKAGE}.types.{module}") for module in _MODULES]
    return next(getattr(module, name) for module in modules if hasattr(module, name)).pb()


@contextmanager
def _unexecuted(package: str) -> Iterator[None]:
    """Let a package's modules be imported without running it. A later, ordinary import still works."""
    if package in sys.modules or (spec := importlib.util.find_spec(package)) is None:
        yield
        return
    sys.modules[package] = importlib.util.module_from_spec(spec)
    try:
        yield
    finally:
        del sys.modules[package]
