"""The message classes of google-cloud-aiplatform, by name."""

import functools
from contextlib import suppress
from typing import Any

from runtelemetry.google_api import message_class

_MODULES = ("tensorboard_service", "tensorboard", "metadata_service", "context")


@functools.cache
def message(name: str) -> Any:
    for module in _MODULES:
        with suppress(AttributeError):
            return message_class("google.cloud.aiplatform_v1", module, name)
    raise LookupError(f"google-cloud-aiplatform has no message {name}")
