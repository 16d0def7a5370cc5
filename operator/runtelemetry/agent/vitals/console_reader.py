"""Turns the bytes of a console into steps and values. It is pure, and all its memory can be saved."""

import re
from collections.abc import Callable

import msgspec

from runtelemetry.agent.vitals import plain_line, samples
from runtelemetry.agent.vitals.bars import Keras, Lightning
from runtelemetry.agent.vitals.hugging_face import HuggingFace
from runtelemetry.agent.vitals.samples import News, Sample, Values
from runtelemetry.agent.vitals.series import MOST_TAGS, Series, has_loss
from runtelemetry.relay.formats import COMPOSER, FORMATS, HUGGING_FACE, PLAIN, RANK_PREFIX, Format
from runtelemetry.relay.shapes import COLOURS
from runtelemetry.runs.tags import EVALUATION

FindOwnStep = Callable[[str], tuple[int, slice, dict[str, str | None]] | None]

_LONGEST_LINE = 16 * 1024
_LAST_STEP = 2**62
_ROWS = [(each, re.compile(each.pattern, re.ASCII)) for each in FORMATS if each is not HUGGING_FACE]
_PIECE = re.compile(r"([^\r\n]*)(\r*\n|\r)")
_TQDM = re.compile(r"(\d{1,15})(?:/(\d{1,15})|/\?|it) \[\d[\d:]*[<,]([^\]]*)\]")
_LIGHTNING = re.compile(r"Epoch (\d{1,3}):")
_KERAS_EPOCH = re.compile(r"Epoch (\d{1,6})/(\d{1,6})\s*$")
_KERAS = re.compile(r" *(\d{1,12})/(?:(\d{1,12})|Unknown) .{0,80}?\d[mu]?s/(?:step|epoch)")
_EPOCH = re.compile(r"""(?i)(?<![\w/])epoch["']?[ =:\[]{1,4}(\d{1,9})(?![\d.]*\.\d)""")
_LAST_WORD = re.compile(r"([A-Za-z]{3,24})\W{1,4}$")
_NOT_TRAINING = re.compile(
    r"(?i)\b(?:sav|load|restor|resum|checkpoint|error|exception|warn|(?:best|lowest)\b\D*$)|^\s+File "
)
_MENTION = re.compile(r"(?i)\b(at|after|from|since|until|by|of|on|in|to|for|was|every) $")
_PAUSE = re.compile(r"evaluat|validat|\beval\b|\bsav(?:e|ed|ing)\b|checkpoint|compil")
_PAUSE_IS_OVER = re.compile(r"saved|finished|complete|\bdone\b|\btook\b|compiled")
_EVALUATION_BEGINS = re.compile(
    r"\b(?:running|start\w*|begin\w*) (?:\w+ )?(?:eval|validat|test)"
    r"|\b(?:evaluat|validat|test)(?:ing|ion\W*$)"
)
_LOGGER = re.compile(r"\S*(?:\.py|/|(?i:train)_(?:and_)?(?:eval|val|test))\S*")


class ConsoleReader(msgspec.Struct):
    tail: bytes = b""
    series: Series = msgspec.field(default_factory=Series)
    hugging_face: HuggingFace = msgspec.field(default_factory=HuggingFace)
    lightning: Lightning = msgspec.field(default_factory=Lightning)
    keras: Keras = msgspec.field(default_factory=Keras)
    record: tuple[str, int | None] | None = None  # The rank and the step of Composer's latest heading.
    last_frames: dict[str, int] = {}  # The count of each bar.
    drawn_to: dict[str, int] = {}  # The last step at which each tag has a point.

    def feed(self, data: bytes, find_own_step: FindOwnStep | None = None) -> News:
        data, news = self.tail + data, News()
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self.tail = data[end:][:_LONGEST_LINE]
        for text, ending in _PIECE.findall(data[:end].decode(errors="replace")):
            if text and len(text) < _LONGEST_LINE:
                self._piece(text, ending, news, find_own_step)
        self.hugging_face.pair(news)
        self.series.has_shown_loss = self.series.has_shown_loss or any(
            has_loss(s.values) for s in news.samples
        )
        if news.begins_again:
            self.drawn_to = {}
        news.samples = [kept for sample in news.samples if (kept := self._unless_drawn(sample)).values]
        return news

    def lose_track(self) -> None:
        """Some of the console is missing."""
        self.tail, self.record, self.keras.epoch = b"", None, 0
        self.hugging_face.lose_track()

    def _unless_drawn(self, sample: Sample) -> Sample:
        """Curves only go forward, whatever is printed twice or late."""
        step, drawn = sample.step, self.drawn_to
        if step is None or step > _LAST_STEP:
            return Sample(None, sample.values)
        values = {}
        for tag, value in sample.values.items():
            if step > drawn.get(tag, -1 if len(drawn) < MOST_TAGS else step):
                values[tag], drawn[tag] = value, step
        return Sample(step, values)

    def _piece(self, raw: str, ending: str, news: News, find_own_step: FindOwnStep | None) -> None:
        line = (COLOURS.sub("", raw) if "\x1b" in raw else raw).rstrip("\b")
        prefix = RANK_PREFIX.match(line)
        rank, text = (prefix[0], line[prefix.end() :]) if prefix else ("", line)
        if not text.strip():
            self.hugging_face.wiped |= ending == "\r" and len(text) > 8 and raw == line
            return
        if self.record and self.record[0] == rank:
            if text.lstrip(" ").startswith("\t"):
                values = samples.phrases(text.strip().removeprefix("Train "), "\n")
                news.samples.append(Sample(self.record[1], values))
                return
            self.record = None
        if find_own_step and (own := find_own_step(line)):
            number, span, groups = own
            values = samples.named(groups) or samples.fields(line, span.start)
            self.series.training("own", rank, (number, None, _epoch(line)), _metrics(values), news)
        elif "/" in text and (bar := _TQDM.search(text) if " [" in text else None):
            self._tqdm(text[: bar.start()], bar, raw.endswith("\x1b[A"), news)
            self._line(rank, text[bar.end() :], news)  # A line may have been printed into the frame.
        elif "s/" in text and (bar := _KERAS.match(text)):
            values = samples.fields(text[bar.end() :])
            news.busy |= self._has_moved("keras", int(bar[1]))
            self.keras.frame(int(bar[1]), int(bar[2] or 0) or None, values, ending != "\r", news)
        elif epoch := _KERAS_EPOCH.match(text):
            self.keras.epoch, self.keras.epochs = int(epoch[1]), int(epoch[2])
        else:
            self._line(rank, text, news)

    def _tqdm(self, label: str, bar: re.Match[str], is_nested: bool, news: News) -> None:
        count, total = int(bar[1]), int(bar[2] or 0) or None
        has_moved = self._has_moved(f"{is_nested} {total}", count)
        news.busy |= has_moved
        if epoch := _LIGHTNING.match(label):
            if self.lightning.epoch is None and int(epoch[1]):
                self.lightning.is_foreign = True
            self.lightning.frame(int(epoch[1]), count, total, samples.fields(bar[3]), news)
        elif total and not is_nested and label.lstrip(" 0123456789").startswith("%"):
            self.hugging_face.frame(count, total, news)
        if not (epoch or self.series.leader or EVALUATION.search(label)) and "loss" in bar[3]:
            # A loop may set these before or after it counts, so they tell of its health and make no points.
            news.samples.append(Sample(None, _metrics(samples.fields(bar[3]))))
            if has_moved:
                news.advance(None)

    def _has_moved(self, bar: str, count: int) -> bool:
        if len(self.last_frames) > MOST_TAGS:
            self.last_frames.clear()
        before, self.last_frames[bar] = self.last_frames.get(bar, count), count
        return count != before

    def _line(self, rank: str, text: str, news: News) -> None:
        lower = text.lower()
        is_dict = text.startswith("{'") and "step':" not in text
        if is_dict and ("'epoch': " in text or text.startswith("{'loss': ")):
            self.hugging_face.line(samples.quoted(text), news)
            return
        may_have_step = "step" in lower or "iter" in lower
        for row, pattern in _ROWS:
            if (row.hint in text if row.hint else may_have_step) and (found := pattern.search(text)):
                label = _LOGGER.sub("", text[: found.start()][-120:])
                if not row.hint and _NOT_TRAINING.search(label):
                    break
                number = int(found["step"].replace(",", ""))
                total = int(found.groupdict().get("total") or 0) or None
                counts = number, total, None if "global" in text[: found.end()] else _epoch(text)
                if row is COMPOSER:
                    self._heading(rank, counts, found["unit"], news)
                    return
                values, is_evaluation = _values(row, found, label)
                if not values:
                    break
                if is_evaluation:
                    self.series.evaluation(number, values, news)
                elif name := self._series_of(row, label):
                    unit = "iter" if "iter" in found[0].lower() else "step"
                    self.series.training(name, rank, counts, values, news, unit)
                return
        if _PAUSE.search(lower, 0, 300):
            news.pause = "ended" if _PAUSE_IS_OVER.search(lower) else "began"
        self.series.has_crashed |= "traceback (most recent" in lower
        if "val" in lower or "test" in lower:
            self.series.in_evaluation |= bool(_EVALUATION_BEGINS.search(lower, 0, 300))

    def _series_of(self, row: Format, label: str) -> str | None:
        """A sentence about a step is of none, unless that is how this trainer prints its loss."""
        mention = _MENTION.search(label) if row is PLAIN else None
        word = mention or (_LAST_WORD.search(label) if "=" not in label else None)
        name = f"{row.name} {word[1]}" if word else row.name
        return None if mention and self.series.has_shown_loss and name != self.series.leader else name

    def _heading(self, rank: str, counts: tuple[int, int | None, int | None], unit: str, news: News) -> None:
        """Composer prints each value on a line of its own, below its step."""
        if unit != "batch":
            news.advance(None)
            self.record = rank, None
            return
        before = len(news.samples)
        self.series.training(COMPOSER.name, rank, counts, {}, news)
        self.record = (rank, news.samples[-1].step) if len(news.samples) > before else None


def _values(row: Format, found: re.Match[str], label: str) -> tuple[Values, bool]:
    """A step line's values, and whether it is an evaluation's line."""
    text = found.string
    evaluated: Values = {}
    if row is PLAIN:
        values, evaluated = plain_line.read(text, found)
    elif row.separator:
        values = _metrics(samples.phrases(text[found.end() :], row.separator))
    else:
        values = _metrics(samples.fields(text, found.start()))
    # The label says nothing of the line if its word is a value's name, or if the losses have their own.
    telling = (tag for tag in values if tag in label or "loss" in tag.lower())
    if EVALUATION.search(label) and not any(map(EVALUATION.search, telling)):
        values, evaluated = {}, values | evaluated
    values |= {tag if EVALUATION.search(tag) else f"eval/{tag}": value for tag, value in evaluated.items()}
    return values, bool(evaluated) and not has_loss(values)


def _epoch(text: str) -> int | None:
    found = _EPOCH.search(text) if "poch" in text else None
    return int(found[1]) if found else None


def _metrics(values: Values) -> Values:
    return {name: value for name, value in values.items() if not samples.is_counter(name)}
