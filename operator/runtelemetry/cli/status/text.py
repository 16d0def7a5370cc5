"""Whatever came from a cluster or a bucket goes to the terminal as Text, and never as markup."""

from rich.text import Text

from runtelemetry.cli.cluster_options import printable


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style, overflow="fold")


def labelled(label: str, text: str, style: str = "dim") -> Text:
    return Text.assemble(plain(f"{label}: ", style), plain(text), overflow="fold")
