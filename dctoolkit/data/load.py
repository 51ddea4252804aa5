"""The one way to load the real data that a method sees."""

from dataclasses import dataclass, replace

from dctoolkit.data import origins
from dctoolkit.data.holdout import cut
from dctoolkit.data.readers.named import NAMES
from dctoolkit.data.record import SourceRecord
from dctoolkit.data.split import Label, Request, Source, Split
from dctoolkit.errors import some
from dctoolkit.images.store import Images
from dctoolkit.utils.units import format_range, format_shape

_AUTOMATIC_HOLDOUT = 0.1
_ENOUGH_TO_HOLD_OUT = 50  # images in a typical class


@dataclass(frozen=True, kw_only=True)
class RealData:
    real: Images
    validation: Images
    classes: tuple[str, ...]
    label_values: tuple[Label, ...] | None
    keys: tuple[str, ...]
    record: SourceRecord

    @property
    def fingerprint(self) -> str:
        return self.record.fingerprint

    def names(self, images: Images) -> list[str]:
        """The relative file name, or the index in the source, of each of some of these images."""
        return [self.keys[row] for row in images.rows.tolist()]

    def summary(self) -> list[str]:
        real, skipped = self.real, self.record.skipped
        text = f"{self.record.name}: {len(real):,} images, {format_shape(real.shape)}, "
        text += f"in {real.num_classes:,} classes of {format_range(real.counts)}"
        if len(self.validation):
            text += f"; {len(self.validation):,} more held out for evaluation"
        if skipped:
            text += f"; {len(skipped):,} unreadable and skipped: {some(skipped)}"
        return [text + ".", f"Classes: {some(self.classes)}."]


def load_real(
    source: Source, request: Request, holdout: float | None = None, ipc: int = 1
) -> RealData:
    """Read and check the training images, and remember on this machine where they are."""
    skip = request.skip_unreadable or source.options.skip_unreadable
    split = source.train(replace(request, ipc=ipc, skip_unreadable=skip))
    holdout = _default_holdout(source, split, ipc) if holdout is None else holdout
    data = cut(split, holdout, request.min_classes)
    if source.location:
        origins.remember(data.fingerprint, source.location)
    return RealData(
        real=data.real,
        validation=data.validation,
        classes=split.classes,
        label_values=split.values,
        keys=split.keys or tuple(map(str, range(len(split.labels)))),
        record=SourceRecord(
            name=source.name,
            built_in=source.location in NAMES,
            fingerprint=data.fingerprint,
            images=len(data.real),
            has_test=source.test is not None,
            holdout=holdout,
            named_classes=split.named,
            skipped=split.skipped,
        ),
    )


def _default_holdout(source: Source, split: Split, ipc: int) -> float:
    """Files with no test split give up a tenth, if they can spare it, to allow a verdict."""
    counts = split.labels.bincount()
    spare = counts.median() >= _ENOUGH_TO_HOLD_OUT and counts.min() >= 2 * ipc
    return _AUTOMATIC_HOLDOUT if source.location and not source.test and spare else 0.0
