"""Watches pods, hears their agents, and reports on each RunTelemetry and policy."""
