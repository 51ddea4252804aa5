"""What a file says about itself."""

from dataclasses import dataclass
from importlib.metadata import version

from dctoolkit.codecs.tiles import Tiles
from dctoolkit.data.record import SourceRecord
from dctoolkit.images.augment import Augmentation
from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.networks.fitted import Fitting
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.checks import require_positive

NO_DATA = "no data"
"""The source of a set that was made from none."""
IMPORTED = "imported"
"""The method of a set that other code made."""


@dataclass(frozen=True, kw_only=True)
class TeacherRecord:
    architecture: str
    temperature: float
    student: Recipe
    fitting: Fitting | None


@dataclass(frozen=True, kw_only=True)
class LabelsRecord:
    temperature: float
    student: Recipe

    def __post_init__(self) -> None:
        require_positive(temperature=self.temperature)


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """Everything but the tensors. It holds no clock time, so equal runs give equal files."""

    classes: tuple[str, ...]
    label_values: tuple[int | str, ...] | None
    """The source's own label for each class. With None, a label is its class's number."""
    normalisation: ValueSpace
    real_normalisation: ValueSpace | None = None
    """Set where the stored images leave the range of real ones, whose bytes this then describes."""
    factor: int
    augmentation: Augmentation
    method: str
    preset: str
    options: dict[str, bool | int | float | str | None]
    ipc: int
    bytes: int | None = None
    """The budget for the whole file, if one was asked for."""
    keep: float | None = None
    """The share of the whole set's accuracy that was asked for, if any."""
    kept: float | None = None
    """The share that was measured on held-out images."""
    seed: int
    time: float | None = None
    fixed_steps: int | None = None
    """The budget that was asked for, in seconds or in steps."""
    backbone: str | None = None
    """The pretrained network that the set was made for, if any."""
    chosen: tuple[str, ...] | None = None
    """For a selection of real images: each one's name in the source."""
    steps: int
    """Steps done, over all parts."""
    losses: tuple[float, ...]
    """The loss over the run, averaged over parts, in equal stretches."""
    source: SourceRecord
    versions: dict[str, str]

    def __post_init__(self) -> None:
        require_positive(factor=self.factor, ipc=self.ipc)
        for names in (self.classes, self.label_values or self.classes):
            if not len(set(names)) == len(names) == len(self.classes):
                raise ValueError("each class needs its own name and its own label")

    @property
    def codec(self) -> Tiles:
        """How the images are packed."""
        return Tiles(self.factor)

    @property
    def real_space(self) -> ValueSpace:
        return self.real_normalisation or self.normalisation


def installed_versions() -> dict[str, str]:
    return {package: version(package) for package in ("dctoolkit", "torch")}
