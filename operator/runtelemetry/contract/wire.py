"""The base of every message.

Messages are msgspec structs and not pydantic models, because pydantic alone would take a fifth of the
agent's memory. Unknown fields are ignored, so a running agent outlives an upgrade of the operator.
"""

import msgspec


class Wire(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """A message that travels as JSON."""
