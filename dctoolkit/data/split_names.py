"""Tell which split a name stands for: a folder's, a file's, an array's, or a value in a table."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

Role = Literal["train", "test", "val"]
HELD_OUT: tuple[Role, ...] = ("test", "val")
"""In the order in which they are taken as the test images."""
NO_SPLITS = "none"
"""The `split_column` that takes all images as training images."""

_WORDS: dict[Role, str] = {
    "train": "train training trn trainval entrenamiento entrainement entraînement apprentissage "
    "treino treinamento latih 训练 训练集",
    "test": "test testing tests tst t10k holdout heldout prueba teste uji 测试 测试集",
    "val": "val valid validation validate validating dev eval evaluation validacion validación "
    "validacao validação validasi 验证 验证集",
}
_ROLES = {word: role for role, words in _WORDS.items() for word in words.split()}
_FILLER = "datasets?|data|sets?|splits?|images?|imgs?|pics|photos|files|folder|dir|samples"
_FILLER_WORD = re.compile(rf"{_FILLER}|\d+|v|of|final|public|private|new|raw|full|all")
_WORD = re.compile(r"t10k|\d+|[^\W\d_]+")
_JOINED = re.compile(rf"({'|'.join(_ROLES)})({_FILLER})|({_FILLER})({'|'.join(_ROLES)})")


@lru_cache(maxsize=2**12)
def words_of(name: str) -> tuple[str, ...]:
    """`TrainData`, `train_data` and `traindata` are all `train` and `data`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words: list[str] = []
    for word in _WORD.findall(re.sub(r"\b(hold|held)[ _-]out", r"\1out", spaced)):
        words += filter(None, match.groups()) if (match := _JOINED.fullmatch(word)) else [word]
    return tuple(words)


def role_of(name: str) -> Role | None:
    """The split that a name mentions. `bullet_train` mentions one too: see `only_role`."""
    roles = {_ROLES.get(word) for word in words_of(name)}
    order: tuple[Role, ...] = ("train", *HELD_OUT)
    return None if {"train", "test"} <= roles else next((r for r in order if r in roles), None)


def remainder(name: str) -> tuple[str, ...]:
    """What a name says apart from its split: `seg` for `seg_train`, nothing for `train2017`."""
    return tuple(w for w in words_of(name) if w not in _ROLES and not _FILLER_WORD.fullmatch(w))


def only_role(name: str) -> Role | None:
    """The split of a name that says nothing else."""
    return None if remainder(name) else role_of(name)


def role_in_path(path: str) -> Role | None:
    """The split that a file's name mentions, or else the nearest of its folders."""
    return next(filter(None, map(role_of, reversed(path.split("/")))), None)


def hinted_role(name: str) -> Role | None:
    """The split that a name only hints at, for where a split is what is expected."""
    hints: dict[Role, str] = {
        "train": "train|^tr$",
        "test": "test|^t[es]$",
        "val": "valid|val$|^v[al]$",
    }
    return next((role for role, hint in hints.items() if re.search(hint, name.lower())), None)


def first_held_out(present: Iterable[str | None]) -> Role | None:
    roles = set(present)
    return next((role for role in HELD_OUT if role in roles), None)
