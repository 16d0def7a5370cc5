"""Sharing a Google project's quota: the controller leases parts of it, and each agent keeps to its part."""

# Google grants 600 a minute to a project in a region. The rest is left for bursts and for other users.
DEFAULT_VERTEX_REQUESTS_PER_MINUTE = 480.0
