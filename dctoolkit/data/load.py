"""The one way to load the real data that a method sees."""

from dataclasses import dataclass, replace

from dctoolkit.data import origins
from dctoolkit.data.holdout import cut
from dctoolkit.data.readers.named import NAMES
from dctoolkit.data.record import SourceRecord
from dctoolkit.data.split import Label, Request, Source, Split
from dctoolkit.errors import DataError, some
from dctoolkit.images.store import Images
from dctoolkit.utils.units import format_bytes, format_range, format_shape

_AUTOMATIC_HOLDOUT = 0.1
_ENOUGH_TO_HOLD_OUT = 50  # images in a typical class


@dataclass(frozen=True, kw_only=True)
class RealData:
    real: Images
    """What a method may see."""
    validation: Images
    """The share that is held out from it, which may be empty."""
    record: SourceRecord
    source: Source
    split: Split

    @property
    def classes(self) -> tuple[str, ...]:
        return self.split.classes

    @property
    def label_values(self) -> tuple[Label, ...] | None:
        return self.split.values

    @property
    def fingerprint(self) -> str:
        return self.record.fingerprint

    @property
    def disk_bytes(self) -> int | None:
        return self.record.disk_bytes

    def names(self, images: Images) -> list[str]:
        """The file name within the source, or else the index there, of each of these images."""
        return self.split.names(images.rows.tolist())

    def summary(self) -> list[str]:
        """Lines by which a user can see at a glance whether the data was read as they meant."""
        real, record, source = self.real, self.record, self.source
        counts = f"{len(real):,} images, {format_shape(real.shape)}, "
        counts += f"in {real.num_classes:,} classes of {format_range(real.counts)}"
        tests = [source.test.name] if source.test else []
        if held := len(self.validation):
            tests.append(f"{held:,} held out of the training images")
        native = source.native_size()
        sizes = f"{native[0]}×{native[1]} px"
        if native != real.size:
            sizes += f", read at {real.size[0]}×{real.size[1]}"
        if self.split.disk_bytes is not None:
            sizes += f"; {format_bytes(self.split.disk_bytes)} on disk"
        lines = [
            f"{record.name}: {counts}.",
            f"Classes: {some(self.classes, 8)}.",
            f"Test images: {'; '.join(tests) or 'none, so evaluation will need --test'}.",
            f"Source images: {sizes}.",
            *source.notes,
        ]
        if record.levels or record.brightest < 255:
            low, high = record.levels or (0, record.brightest)
            lines.append(f"Values from {low:g} to {high:g} span black to white.")
        if record.skipped:
            lines.append(f"{len(record.skipped):,} unreadable and skipped: {some(record.skipped)}.")
        return lines


def load_real(
    source: Source, request: Request, holdout: float | None = None, ipc: int = 1
) -> RealData:
    """Read and check the training images, and remember on this machine where they are.

    With no `holdout`, files that lack a test split give up a tenth if they can spare it.
    """
    split = source.train(replace(request, ipc=ipc, skip_unreadable=source.options.skip_unreadable))
    first = split.pixels[0, :, :1, :1]
    if all(bool((chunk == first).all()) for chunk in split.pixels.split(64)):
        raise DataError(f"every image of {source.name!r} is blank, in the same colour")
    holdout = _default_holdout(source, split, ipc) if holdout is None else holdout
    data, options, rules = cut(split, holdout), source.options, split.rules
    if source.location:
        origins.remember(data.fingerprint, source.location, options.image_folder)
    record = SourceRecord(
        name=source.name,
        built_in=source.location in NAMES,
        fingerprint=data.fingerprint,
        images=len(data.real),
        has_test=source.test is not None,
        holdout=holdout,
        named_classes=split.named,
        skipped=split.skipped,
        reading=rules.version,
        size=data.real.size,
        disk_bytes=split.disk_bytes and split.disk_bytes * len(data.real) // len(split.labels),
        levels=rules.levels,
        brightest=rules.brightest,
        background=rules.background,
        label_column=options.label_column,
        image_column=options.image_column,
        split_column=options.split_column,
    )
    return RealData(
        real=data.real, validation=data.validation, record=record, source=source, split=split
    )


def _default_holdout(source: Source, split: Split, ipc: int) -> float:
    counts = split.labels.bincount()
    spare = counts.median() >= _ENOUGH_TO_HOLD_OUT and counts.min() >= 2 * ipc
    return _AUTOMATIC_HOLDOUT if source.location and not source.test and spare else 0.0
