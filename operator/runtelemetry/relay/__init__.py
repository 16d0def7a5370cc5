"""The process that a trainer runs under, so that its console can be throttled and archived.

It starts before every trainer, in images that have no Python, so it uses the standard library only, and of
that only what imports quickly: no typing, dataclasses, pathlib or argparse.
"""
