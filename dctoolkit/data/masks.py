"""Tell segmentation masks from the images that they belong to."""

import re

from dctoolkit.data.layout import Folder
from dctoolkit.data.split_names import words_of
from dctoolkit.errors import DataError

_MASKS = {"mask", "masks", "gt", "groundtruth", "truth", "segmentation", "segmentations"}
_MASKS |= {"label", "labels", "annotation", "annotations", "trimaps", "seg"}
_IMAGES = {"image", "images", "img", "imgs", "jpegimages"}
_SUFFIX = re.compile(r"(.+?)[-_. ](?:mask|seg|segmentation|gt)(?:[-_]?\d+)?", re.IGNORECASE)


def names_masks(name: str) -> bool:
    return not _MASKS.isdisjoint(words_of(name))


def refuse_masks(top: Folder, where: object) -> None:
    """`with_mask` may be a class, so a name alone is not enough: the files must pair up too."""
    for folder in top.walk():
        if pair := _mask_folder(folder, folder is top) or _mask_file(folder):
            raise DataError(
                f"{where} holds both images, such as {pair[0]!r}, and masks, such as {pair[1]!r}; "
                "move the masks out, or list the images in a label table"
            )


def _mask_folder(folder: Folder, holds_classes: bool) -> tuple[str, str] | None:
    for masks in (child for child in folder.filled if names_masks(child.name)):
        others = [child for child in folder.filled if not names_masks(child.name)]
        for other in others:
            if _IMAGES.intersection(words_of(other.name)[-1:]) and not _IMAGES.intersection(
                words_of(masks.name)
            ):
                return other.path, masks.path
        for other in () if holds_classes else (*others, folder):
            if _stems(other) & {_unmarked(stem) for stem in _stems(masks)}:
                return other.path, masks.path
    return None


def _mask_file(folder: Folder) -> tuple[str, str] | None:
    stems = {name.rpartition(".")[0]: name for name in folder.images}
    for stem, name in stems.items():
        if (plain := _unmarked(stem)) != stem and plain in stems:
            return stems[plain], name
    return None


def _stems(folder: Folder) -> set[str]:
    return {name[len(folder.path) :].rpartition(".")[0] for name in folder.images}


def _unmarked(stem: str) -> str:
    return match[1] if (match := _SUFFIX.fullmatch(stem)) else stem
