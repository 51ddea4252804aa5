"""From labels as people write them to classes: one for each meaning, and none for a gap."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dctoolkit.data.split import Label
from dctoolkit.errors import DataError

_GAPS = {"", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "\\N"}
_GAPS_AMONG_NUMBERS = {"None", "none", "na", "?", "#VALUE!", "#REF!"}
_NEGATIVE_GAPS = {"-1", "-99", "-100", "-999", "-9999"}
_WHOLE = re.compile(r"([-+]?\d+)(?:[.,]0*)?")
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")
ONE_LABEL = "an image must have one label"


@dataclass(frozen=True)
class Classes:
    numbers: list[int]
    """The class of each image."""
    names: tuple[str, ...]
    values: tuple[Label, ...]
    named: bool


def number_classes(labels: Sequence[Label], names: Sequence[str] = ()) -> Classes:
    """Number classes in the order of their labels. `names` name integer labels, if known."""
    if len({type(label) for label in labels}) > 1:
        raise DataError("the labels mix numbers and text")
    values = sorted(set(labels))
    numbers = {value: number for number, value in enumerate(values)}
    named = len(set(names)) == len(names) and all(v in range(len(names)) for v in values)
    return Classes(
        numbers=[numbers[label] for label in labels],
        names=tuple(str(names[int(value)] if named else value) for value in values),
        values=tuple(values),
        named=named or isinstance(values[0], str),
    )


def same_spelling(name: str) -> str:
    """One spelling for accented names, which macOS stores decomposed and other systems do not."""
    return unicodedata.normalize("NFC", name)


def loose_spelling(name: str) -> str:
    """What is left of a name without its case, its separators and its leading zeros."""
    name = unicodedata.normalize("NFKC", name)
    name = "".join(c for c in name if c.isprintable() or c.isspace()).strip()
    if whole := _WHOLE.fullmatch(name):
        return str(int(whole[1]))
    # A letter alone keeps its case: `A` and `a` are two classes of handwriting.
    words = re.split(r"(?<=\w)[\s_-]+(?=\w)", name)
    return " ".join(word.casefold() if len(word) > 1 else word for word in words)


def find_names(wanted: Iterable[object], among: Iterable[object]) -> list[int | None]:
    """Where each name stands among others: as it is spelt or, if only one is like it, loosely."""
    names = list(map(str, among))
    exact = {same_spelling(name): number for number, name in enumerate(names)}
    alike = Counter(map(loose_spelling, names))
    loose = {key: n for n, name in enumerate(names) if alike[key := loose_spelling(name)] == 1}
    texts = map(str, wanted)
    return [exact.get(same_spelling(text), loose.get(loose_spelling(text))) for text in texts]


def one_spelling(names: Iterable[str]) -> dict[str, str]:
    """Map names that look alike to one of them, and refuse those that may or may not be one."""
    groups: dict[str, list[str]] = {}
    for name in sorted(set(names)):
        groups.setdefault(loose_spelling(name), []).append(name)
    merged: dict[str, str] = {}
    for first, *others in groups.values():
        tidy = _tidy(first)
        if rivals := [name for name in others if _tidy(name) != tidy]:
            raise DataError(
                f"the classes {first!r} and {rivals[0]!r} look like one; give them one name, "
                "or names that differ more"
            )
        merged |= dict.fromkeys((first, *others), tidy if others else first)
    return merged


def _tidy(name: str) -> str:
    return " ".join(same_spelling(name).split())


class Several(tuple[Any, ...]):
    """More labels than one."""


def plain_labels(labels: Iterable[Any]) -> list[Any]:
    """`[0, 1]` is a one-hot row among lists of its length, and two labels among any others."""
    cells = [label.tolist() if hasattr(label, "tolist") else label for label in labels]
    lengths = {
        len(cell) if isinstance(cell, list | tuple) else 1 for cell in cells if cell is not None
    }
    ragged = (isinstance(c, list | tuple) and len(c) > 1 and len(lengths) > 1 for c in cells)
    return [
        Several(c) if several else plain_label(c) for c, several in zip(cells, ragged, strict=True)
    ]


def plain_label(label: Any) -> Any:
    """An int or a str, None for a gap, or else the label as it came."""
    if type(label) in (str, int, Several):
        return label
    if hasattr(label, "tolist"):
        label = label.tolist()
    if isinstance(label, list | tuple):
        if len(label) == 1:
            return plain_label(label[0])
        if label.count(1) == 1 and label.count(0) == len(label) - 1:
            return label.index(1)
        return Several(label) or None
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    if isinstance(label, float) and math.isnan(label):
        return None
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    return str(label) if isinstance(label, str) else label


def cell_label(cell: str) -> str:
    """A label from a text file, where 1 may have been saved as 1.0, and `cat` as `['cat']`."""
    if listed := re.fullmatch(r"""\[\s*(['"]?)([^,'"]*)\1\s*\]""", cell):
        cell = listed[2]
    cell = cell.replace("−", "-")
    if _SCIENTIFIC.fullmatch(cell):
        cell = str(float(cell))
    return whole[1] if (whole := _WHOLE.fullmatch(cell)) else cell


def gaps(labels: Iterable[Any]) -> set[Any]:
    """The labels that stand for none. −1 beside 1 alone is the other class of two."""
    distinct = {label for label in labels if isinstance(label, int | str)}
    found: set[Any] = {label for label in distinct if label in _GAPS}
    rest = {str(label) for label in distinct - found}
    words = {text for text in rest if not text.isdigit()}
    if words <= _GAPS_AMONG_NUMBERS | _NEGATIVE_GAPS and words != rest:
        found |= {label for label in distinct if str(label) in words and rest != {"-1", "1"}}
    if not any(map(_WHOLE.fullmatch, rest - {"-1"})):
        found |= distinct & {-1, "-1"}
    return found | {None}


def checked_labels(given: Sequence[Any], place: Callable[[int], str]) -> list[Label]:
    """One plain label for each image, or a refusal that names the first `place` without one."""
    labels = plain_labels(given)
    missing = gaps(labels)
    several = _several({label for label in labels if isinstance(label, str)})
    for index, label in enumerate(labels):
        if isinstance(label, Several) or (isinstance(label, str) and label in several):
            way_out = "; if that is one class, join its words with _" * isinstance(label, str)
            raise DataError(
                f"{place(index)} has the labels {label!r:.60}, but {ONE_LABEL}{way_out}"
            )
        if not isinstance(label, int | str | None):
            message = f"the label of {place(index)} must be one integer or a string"
            raise DataError(f"{message}, not {label!r:.60}")
        if label in missing:
            held = f", only {label!r}" if label else ""
            raise DataError(f"{place(index)} has no label{held}; give it one, or leave it out")
    spelling = one_spelling(label for label in labels if isinstance(label, str))
    return [spelling.get(label, label) for label in labels]


def _several(labels: Collection[str]) -> set[str]:
    """The labels that are lists of others, such as `cat dog`, `cat|dog` or `[cat, dog]`."""
    found = {label for label in labels if re.fullmatch(r"\[.+,.+\]", label)}
    for separator in (r"\s*[|;]\s*", r"\s*[,/+&]\s*", r"\s+"):
        parts = {label: re.split(separator, label) for label in labels}
        lists = {label: words for label, words in parts.items() if len(words) > 1 and all(words)}
        found |= {label for label, words in lists.items() if all(w in labels for w in words)}
        # Tags that never stand alone show as more combinations than there are words.
        words = Counter(word for words in parts.values() for word in words)
        lengths = {len(words) for words in parts.values()}
        if len(labels) > len(words) and len(lengths) > 2:
            found |= lists.keys()
        if "|" in separator and len(lengths) > 1:
            found |= {label for label, tags in lists.items() if any(words[t] > 1 for t in tags)}
    return found
