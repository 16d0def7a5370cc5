"""What is known of a piece, which is a line or a frame that ends in a carriage return.

A flood repeats a few shapes with other numbers in them. So a piece is judged by its shape, the piece with
every digit turned to 0, and the answer is remembered. Since a shape is as long as its piece, the answer can
say where in any such piece the step stands.
"""

import re

from runtelemetry.relay.limits import UNMARKED

# A FRAME is tqdm's or Keras's. A LIKELY_FRAME counts as a frame only once it repeats. A REDRAW begins by
# moving the cursor up. An ALARM is a warning, an error or a line of a stack.
TEXT, INDENTED, BLANK, STEP, FRAME, LIKELY_FRAME, REDRAW, ALARM = range(8)

TO_SHAPE = bytes.maketrans(b"123456789", b"000000000")
JUDGED_BYTES = 2048  # of each piece
COLOURS = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")

_WORD = re.compile("[A-Za-z]{3,}")  # Shorter words are mostly units, which change with the numbers.
# Megatron counts "nan iterations" on every healthy line, and leaves out a loss that is not finite.
_NON_FINITE = re.compile(r"""(?<!number of)[:= "'+-](?:nan|inf)\b""")


class Shape:
    """What holds for every piece of one shape. Slices and offsets are positions in the piece."""

    __slots__ = (
        "depth", "end", "has_bar", "has_gap", "indented", "is_record", "kind", "level", "line", "named",
        "nan_count", "non_finite", "own_step", "percent", "prefix", "raises", "remembered", "repeats", "rest",
        "series", "step", "suffix", "total", "wording",
    )  # fmt: skip

    def __init__(self, kind: int, level: int = UNMARKED, indented: bool = False) -> None:
        self.kind = kind
        self.level = level
        self.indented = indented
        self.has_gap = False  # four blanks in a row, which may be an indentation behind an unknown prefix
        self.prefix = 0  # the length of a launcher's prefix, which names the rank
        self.non_finite = 0  # how many values are nan or inf
        self.remembered = False  # Until then, this object may stand for other shapes too.
        self.repeats = 0  # how often the shape has been held back, or has been an alarm
        # Alarms
        self.raises = False  # the line names an exception
        # Step lines
        self.series = b""
        self.step: slice | None = None
        self.nan_count: slice | None = None
        self.is_record = False  # more lines of the same step follow
        self.own_step: Shape | None = None  # the same line, as the user's own pattern sees it
        # Frames
        self.total: tuple[slice, slice] | None = None  # of "120/300", both sides
        self.percent: slice | None = None
        self.named = True  # as in "Epoch 0:"
        self.depth = 0  # of a bar nested in another
        self.end = 0  # where the frame ends, if more was printed straight after it
        self.rest = 0  # the earliest that such output may begin, as blanks and digits could belong to either
        self.suffix = ""  # the wording of that output, if it could be the end of a bar's own format
        self.wording = ""  # of a likely frame
        self.has_bar = False
        self.line: Shape | None = None  # what a likely frame or a redraw is when it is taken as a line


def wording(text: str) -> str:
    """The words of a text that has no colours. They stay the same from one frame of a bar to the next."""
    return " ".join([":", *_WORD.findall(text)])


def without_colours(piece: bytes) -> str:
    return blank_colours(piece[:JUDGED_BYTES].decode("latin-1"))


def blank_colours(text: str) -> str:
    """Blanks keep every position as it was."""
    return COLOURS.sub(lambda found: " " * len(found[0]), text) if "\x1b" in text else text


def count_non_finite(text: str) -> int:
    lower = text.lower()
    return len(_NON_FINITE.findall(lower)) if "nan" in lower or "inf" in lower else 0
