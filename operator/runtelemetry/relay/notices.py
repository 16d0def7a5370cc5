"""The relay's own lines, which all begin with one mark."""

MARK = b"[runtelemetry] "


def notice(text: str) -> bytes:
    return MARK + text.encode(errors="replace") + b"\n"
