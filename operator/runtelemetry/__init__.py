"""Telemetry for training jobs on Kubernetes."""

# The relay and the agent import this package too, so it imports nothing, not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from runtelemetry.reading.table import read_scalars as read_scalars
else:

    def __getattr__(name):
        if name != "read_scalars":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from runtelemetry.reading.table import read_scalars

        return read_scalars
