"""The values in the progress bars of Lightning and Keras, whose counts begin again with each epoch."""

import msgspec

from runtelemetry.agent.vitals.samples import News, Sample, Values, is_counter
from runtelemetry.runs.tags import EVALUATION


class Lightning(msgspec.Struct):
    """Each batch draws two frames: one with the new count, and then one with the new values."""

    epoch: int | None = None
    before: int | None = None  # The batches of earlier epochs.
    total: int | None = None
    count: int = 0
    stride: int = 0
    frames: int = 0  # How many have had this count.
    shown: Values = {}
    per_step: set[str] = set()  # These have changed with a batch. Any others only linger in the bar.
    is_foreign: bool = False  # The bar is a loop's own, which draws its frames in another order.

    def frame(self, epoch: int, count: int, total: int | None, values: Values, news: News) -> None:
        if self.epoch is None:
            self.is_foreign |= bool(values) and not count
            if not count:
                return
            self.epoch, self.before = epoch, epoch * total if total else None if epoch else 0
        elif count and epoch != self.epoch:
            length = self.total or (self.count if self.stride == 1 else None)
            known = length and self.before is not None and epoch == self.epoch + 1
            self.before = (self.before or 0) + (length or 0) if known else None
            self.epoch, self.count = epoch, 0
        if not count:
            return
        if count != self.count:
            self.stride, self.count, self.total, self.frames = count - self.count, count, total, 0
        self.frames += 1
        # Only Lightning shows `v_num`. Any other bar that begins at epoch 1 may count its epochs from there.
        is_sure = "v_num" in values or not self.is_foreign
        step = self.before + count - 1 if is_sure and self.before is not None else None
        if self.frames == 1:
            news.advance(step)
        else:
            self._take({name: value for name, value in values.items() if not is_counter(name)}, step, news)

    def _take(self, values: Values, step: int | None, news: News) -> None:
        changed = {name for name, value in values.items() if repr(value) != repr(self.shown.get(name))}
        self.shown = values
        if self.frames == 2:
            lasting = {name for name in changed if EVALUATION.match(name) or name.endswith("_epoch")}
            self.per_step = (self.per_step | changed - lasting) & values.keys()
            fresh = self.per_step
        else:  # A validation has ended, at a batch that is known only if the bar shows each.
            fresh = changed - self.per_step
            step = step if self.stride == 1 or self.count == self.total else None
        if fresh:
            news.samples.append(Sample(step, {name: values[name] for name in values if name in fresh}))


class Keras(msgspec.Struct):
    epoch: int = 0  # It counts from 1, and is 0 outside `fit`, where bars are those of `evaluate`.
    epochs: int = 0

    def frame(self, count: int, total: int | None, values: Values, is_last: bool, news: News) -> None:
        if not self.epoch:
            return
        step = (self.epoch - 1) * total + count if total else count if self.epoch == 1 else None
        news.advance(step, total and self.epochs * total)
        # These are the tags and the steps of Keras's own event files.
        if is_last and count == total:
            news.samples.append(Sample(self.epoch - 1, {f"epoch_{name}": values[name] for name in values}))
            self.epoch = 0
        else:
            news.samples.append(Sample(step, {f"batch_{name}": values[name] for name in values}))
