"""Defaults + a tenant's spec + limits -> effective settings. Everything here is pure."""
