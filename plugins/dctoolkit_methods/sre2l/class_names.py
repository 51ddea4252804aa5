"""Which of a teacher's outputs each class is."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from dctoolkit import OptionError, Task

IMAGENET_CLASSES = 1000

Names = str | Path | tuple[str, ...]
"""Names between commas, a text file with one on each line, or the names themselves."""


def read_names(names: Names) -> tuple[str, ...]:
    if isinstance(names, Path):
        try:
            lines = names.read_text(encoding="utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            raise OptionError(f"{names} is not UTF-8 text; save it as that") from error
        if any("\0" in line for line in lines):
            raise OptionError(f"{names} is not UTF-8 text; save it as that")
        return tuple(line.strip() for line in lines if line.strip())
    return tuple(str(n).strip() for n in (names.split(",") if isinstance(names, str) else names))


def imagenet_names() -> list[tuple[str, ...]]:
    """For each output: its WordNet id, its whole description, and each synonym in that."""
    from timm.data.imagenet_info import ImageNetInfo

    info = ImageNetInfo()
    texts = ((id_, info.label_name_to_description(id_, True)) for id_ in info.label_names())
    return [
        (id_, text.partition(":")[0], *text.partition(":")[0].split(",")) for id_, text in texts
    ]


def outputs_for(
    task: Task, count: int, given: Names | None, imagenet: bool
) -> tuple[tuple[int, ...], bool]:
    """The output for each class, and whether names chose it rather than an assumed order.

    The teacher has `count` outputs. `given` names them, and so does `imagenet`.
    """
    classes, has_data = task.names, any(task.real_counts)
    numbered = all(name.isdecimal() and int(name) < count for name in classes)
    if given is not None or imagenet:
        known = given is None or given == "imagenet"
        names = imagenet_names() if known else [(name,) for name in read_names(given or ())]
        if len(names) != count:
            raise OptionError(f"the teacher has {count:,} outputs, but {len(names):,} names")
        if given is not None or not numbered:
            return match(classes, names), True
    elif has_data and count == len(classes):
        return tuple(range(count)), False
    if numbered:
        return tuple(map(int, classes)), False
    if has_data and count == IMAGENET_CLASSES:
        return match(classes, imagenet_names()), False
    raise OptionError(f"name the teacher's {count:,} outputs with --teacher-classes")


def match(classes: Sequence[str], outputs: Sequence[Sequence[str]]) -> tuple[int, ...]:
    """The output that has each class's name, whatever its case, spaces and underscores."""
    known: dict[str, set[int]] = defaultdict(set)
    for number, names in enumerate(outputs):
        for name in names:
            known[name].add(number)
            known[_plain(name)].add(number)
    found = {name: sorted(known[name] or known[_plain(name)]) for name in classes}
    if unknown := [name for name, numbers in found.items() if not numbers]:
        raise OptionError(
            f"the teacher has no class {unknown[0]!r}"
            + (f" (nor {len(unknown) - 1:,} more)" if unknown[1:] else "")
            + f"; its classes have names such as {outputs[0][-1].strip()!r} or {outputs[0][0]!r}"
        )
    taken: dict[int, str] = {}
    for name, numbers in found.items():
        if len(numbers) > 1:
            rivals = " or ".join(repr(outputs[number][0]) for number in numbers[:5])
            raise OptionError(f"class {name!r} could be the teacher's {rivals}; use one of those")
        if (other := taken.setdefault(numbers[0], name)) != name:
            raise OptionError(f"classes {other!r} and {name!r} are one class to the teacher")
    return tuple(numbers[0] for numbers in found.values())


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()
