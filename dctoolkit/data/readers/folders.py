"""Class folders, with splits above or below them, on disk or in an archive."""

from collections import Counter
from pathlib import PurePosixPath

from dctoolkit.data import layout
from dctoolkit.data.class_names import one_spelling
from dctoolkit.data.files import Entry, file_reader
from dctoolkit.data.layout import Folder
from dctoolkit.data.masks import refuse_masks
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.split import Source
from dctoolkit.data.split_names import NO_SPLITS, first_held_out
from dctoolkit.data.trees import Tree
from dctoolkit.errors import DataError, some


def folder_source(
    tree: Tree, root: Folder, options: ReadOptions, listed: tuple[list[Entry], str] | None = None
) -> Source:
    """`listed` are held-out images that a table labels, and their folder."""
    as_they_are = options.split_column == NO_SPLITS
    top, held = (root.unwrapped(), None) if as_they_are else layout.find_splits(root, tree.path)
    if not top.filled:
        raise DataError(
            f"{tree.path} has no class folders with images, and no label table; "
            f"expected {tree.path}/<class>/<image>"
        )
    if empty := [name for name, folder in top.children.items() if not folder.count]:
        if closed := [e for name, e in tree.listing.closed.items() if name.startswith(top.path)]:
            raise closed[0]
        where = tree.path / top.path
        raise DataError(f"class folder {some(empty)} in {where} has no images; fill or remove it")

    roles = {} if as_they_are else layout.roles_in_classes(top)
    found = _labelled(tree, top)
    train = [e for folder, own in found if roles.get(folder, "train") == "train" for e in own]
    test, test_name = listed or ([], "")
    if held:
        test, test_name = [e for _, own in _labelled(tree, held) for e in own], held.path
    elif role := first_held_out(roles.values()):
        test = [entry for folder, own in found if roles.get(folder) == role for entry in own]
        test_name = f"each class's {next(f.name for f in roles if roles[f] == role)}/"
    if lacking := {e.label for _, own in found for e in own} - {e.label for e in train}:
        raise DataError(f"class {some(sorted(lacking))} in {tree.path} has only held-out images")

    notes = passed_over(tree, train + test)
    if not roles and len(inner := layout.shared_folders(top)) > 1:
        notes += (f"Each class joins its folders {some(inner)}.",)
    origin = str(tree.path)
    return Source(
        train=file_reader(origin, top.path, tree, sorted(train)),
        test=file_reader(origin, test_name, tree, sorted(test)) if test else None,
        notes=notes,
    )


def _labelled(tree: Tree, top: Folder) -> list[tuple[Folder, list[Entry]]]:
    """The images of each folder under `top`, labelled by the class folder that it lies in."""
    refuse_masks(top, tree.path)
    for name, error in tree.listing.closed.items():
        if name.startswith(top.path):
            raise error
    for link, target in tree.listing.links.items():
        own = top.path + link.removeprefix(top.path).partition("/")[0] + "/"
        inside = (
            f"{target}/".startswith(top.path) or top.path.startswith(f"{target}/") or not target
        )
        if link.startswith(top.path) and inside and not f"{target}/".startswith(own):
            raise DataError(
                f"{tree.path / link} is a link to {target or 'the data set itself'}, which would "
                "put other classes' images in this one; remove the link"
            )
    spelling = one_spelling(owner.name for owner in top.filled)
    return [
        (folder, [Entry(spelling[owner.name], name, name) for name in folder.images])
        for owner in top.filled
        for folder in owner.walk()
    ]


def passed_over(tree: Tree, used: list[Entry], *read: str) -> tuple[str, ...]:
    """A note that counts the tree's other images by folder, and its other files by kind."""
    taken, images = {entry.key for entry in used}.union(read), set(tree.images)
    others = [name for name in tree.listing.files if name not in taken]
    places = Counter(name.rpartition("/")[0] + "/" for name in others if name in images)
    kinds = Counter(PurePosixPath(n).suffix or "no extension" for n in others if n not in images)
    parts = []
    if places:
        folders = some((name if name != "/" else "./" for name, _ in places.most_common()), 3)
        parts.append(f"{counted(places.total(), 'image')} in {folders}")
    if kinds:
        parts.append(f"{counted(kinds.total(), 'other file')} ({some(kinds)})")
    return (f"Passed over: {'; '.join(parts)}.",) if parts else ()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
