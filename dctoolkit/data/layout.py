"""Find the splits and the classes in a tree of folders."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from dctoolkit.data.class_names import loose_spelling
from dctoolkit.data.split_names import (
    HELD_OUT,
    Role,
    hinted_role,
    only_role,
    remainder,
    role_of,
    words_of,
)
from dctoolkit.errors import DataError, some

AS_CLASSES = "if these are classes, pass --split-column none"
_PARTS = {"fold", "part", "batch", "split", "shard", "chunk"}


@dataclass(eq=False)
class Folder:
    path: str
    """From the root, with a closing slash."""
    children: dict[str, "Folder"] = field(default_factory=dict)
    images: list[str] = field(default_factory=list)
    """Those directly inside."""
    count: int = 0
    """Of images at any depth."""

    @property
    def name(self) -> str:
        return self.path[:-1].rpartition("/")[2]

    @property
    def filled(self) -> list["Folder"]:
        return [child for _, child in sorted(self.children.items()) if child.count]

    @property
    def class_names(self) -> set[str]:
        """Its folders, if it holds classes and not just one folder of unlabelled images."""
        return {loose_spelling(child.name) for child in self.filled} - {"images"}

    def walk(self) -> Iterator["Folder"]:
        yield self
        for child in self.filled:
            yield from child.walk()

    def unwrapped(self) -> "Folder":
        """Below any folders that only hold the next, as unpacking an archive leaves them."""
        filled = self.filled
        return filled[0].unwrapped() if len(filled) == 1 and filled[0].filled else self


def build(images: Iterable[str], folders: Iterable[str] = ()) -> Folder:
    nodes = {"": Folder("")}

    def node(path: str) -> Folder:
        if path not in nodes:
            parent, _, name = path.rpartition("/")
            nodes[path] = node(parent).children[name] = Folder(f"{path}/")
        return nodes[path]

    for name in images:
        node(name.rpartition("/")[0]).images.append(name)
    for name in folders:
        node(name)
    for path in sorted(nodes, key=len, reverse=True):
        nodes[path].count = len(nodes[path].images) + sum(
            child.count for child in nodes[path].children.values()
        )
    return nodes[""]


def find_splits(root: Folder, where: object) -> tuple[Folder, Folder | None]:
    """The folder that holds the training classes, and the first held-out one that has labels."""
    top = root.unwrapped()
    alike = len(shared_folders(top)) > 1  # then even `cifartrain` or `tr` is hint enough
    roles = {f: role_of(f.name) or (hinted_role(f.name) if alike else None) for f in top.filled}
    trains = [folder for folder, role in roles.items() if role == "train"]
    held = [folder for wanted in HELD_OUT for folder, role in roles.items() if role == wanted]
    # `bullet_train` and `test_tube` are classes; `seg_train` and `seg_test` are splits.
    mostly = 2 * (len(trains) + len(held)) > len(roles)
    paired = [t for t in trains if any(_are_splits(t, h, mostly) for h in held)]
    if not paired:
        _refuse_half_a_split(top, trains, held, where)
        return top, None
    if len(paired) > 1:
        names = some(folder.name for folder in paired)
        raise DataError(f"{where} has several training splits, {names}; pass one of those folders")
    train = paired[0].unwrapped()
    if not train.class_names:
        raise DataError(
            f"{train.path} in {where} looks like a training split, but has no class folders and "
            f"no label table; {AS_CLASSES}"
        )
    held.sort(key=lambda f: (remainder(f.name) != remainder(paired[0].name), roles[f]))
    known = train.class_names
    for folder in held:
        level: Folder | None = folder
        while level and not level.class_names & known:
            level = level.filled[0] if len(level.filled) == 1 else None
        if level:
            return train, level
    # Several classes that training lacks are for `evaluate` to name. One folder is no labels.
    return train, next((f.unwrapped() for f in held if len(f.unwrapped().class_names) > 1), None)


def _are_splits(train: Folder, held: Folder, mostly: bool) -> bool:
    """`mostly` says that most of the folders beside them mention a split too."""
    if remainder(train.name) == remainder(held.name):
        return True
    shared = train.unwrapped().class_names & held.unwrapped().class_names
    return bool(shared) and mostly


def _refuse_half_a_split(
    top: Folder, trains: list[Folder], held: list[Folder], where: object
) -> None:
    """Refuse folders that may be classes, and may just as well be splits."""
    folders = top.filled
    for folder in held:
        unlabelled = role_of(folder.name) == "test" and len(folders) > 2
        if only_role(folder.name) and (folder.class_names or unlabelled):
            raise DataError(
                f"{where} has {folder.name!r}, which looks like a held-out split, but no 'train' "
                f"beside it; pass the folder that holds the class folders or, {AS_CLASSES}"
            )
    for folder in trains:
        rivals = [other for other in folders if other is not folder]
        stands_out = len(folder.unwrapped().class_names) > 1 and len(rivals) < 3
        if rivals and folder.class_names and (only_role(folder.name) or stands_out):
            raise DataError(
                f"{folder.path} in {where} may be the training split, or a class like "
                f"{some(f.name for f in rivals)}; pass that folder itself or, {AS_CLASSES}"
            )
    for folder in folders:
        beside = top.count - folder.count - len(top.images)
        if 0 < beside <= min(3, folder.count // 10) and len(folder.unwrapped().filled) > 1:
            others = some(other.name for other in folders if other is not folder)
            raise DataError(
                f"{folder.path} in {where} may be the data set, or a class beside {others}; "
                f"pass that folder or, {AS_CLASSES}"
            )
    within = [child for folder in folders for child in folder.filled]
    held_inside = {name for child in within if only_role(child.name) for name in child.class_names}
    if (
        len(held_inside) > 1
        and all(child.class_names == held_inside for child in within)
        and not any(map(str.isdigit, held_inside))
    ):
        names = some(folder.name for folder in folders)
        raise DataError(f"{names} in {where} each look like a whole data set; pass one of them")
    inner = shared_folders(top)
    named = [name for name in inner if not (any(map(str.isdigit, name)) or role_of(name))]
    numbered = all(_PARTS.intersection(words_of(folder.name)) for folder in folders)
    if len(inner) > 1 and (numbered or len(named) > len(folders)):
        raise DataError(
            f"{some(f.name for f in folders)} in {where} each hold {some(inner)}, so they look "
            f"like splits; call them train and test, pass one of them or, {AS_CLASSES}"
        )


def shared_folders(top: Folder) -> list[str]:
    """The folders that every class holds, where the classes hold nothing else."""
    inner = {tuple(child.name for child in folder.filled) for folder in top.filled}
    alike = len(top.filled) > 1 and len(inner) == 1 and not any(f.images for f in top.filled)
    return list(inner.pop()) if alike else []


def roles_in_classes(top: Folder) -> dict[Folder, Role]:
    """The split of each folder below a class, in layouts like `cat/train` and `cat/test`."""
    marked = {owner: dict(_marked(owner, owner)) for owner in top.filled}
    roles = [set(found.values()) for found in marked.values()]
    everywhere = all(roles) or any("train" in found and len(found) > 1 for found in roles)
    found = {folder: role for folders in marked.values() for folder, role in folders.items()}
    return {inner: role for f, role in found.items() for inner in f.walk()} if everywhere else {}


def _marked(folder: Folder, owner: Folder) -> Iterator[tuple[Folder, Role]]:
    for child in folder.filled:
        role, rest = role_of(child.name), remainder(child.name)
        twins = {role_of(f.name) for f in folder.filled if role and remainder(f.name) == rest}
        plain = rest in ((), remainder(owner.name)) or ("train" in twins and len(twins) > 1)
        if role and plain and not any("invalid" in name.lower() for name in folder.children):
            yield child, role
        else:
            yield from _marked(child, owner)
