"""The destinations. Each module has `create(context) -> Sink`."""
