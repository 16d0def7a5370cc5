"""The destinations. Each has a module with `create(context) -> Job`."""
