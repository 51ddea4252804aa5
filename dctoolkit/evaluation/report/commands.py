"""The command lines that make a result again. Data goes by its name, since a page is shared."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dctoolkit.evaluation.evaluator import Effort
from dctoolkit.evaluation.judging import Judging
from dctoolkit.evaluation.results import Evaluation
from dctoolkit.sets.command import flags, making_command
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.checks import name_of
from dctoolkit.utils.shell import command_line

_FILE = "set.safetensors"


def to_evaluate(
    condensed: CondensedSet, result: Evaluation, judging: Judging, effort: Effort
) -> list[str]:
    making = making_command(condensed, _FILE)
    lines = to_repeat(["evaluate", _FILE], vars(judging.reading), result, judging, effort)
    return [making, *lines] if making else lines


def to_repeat(
    words: Sequence[str],
    given: Mapping[str, Any],
    result: Evaluation,
    judging: Judging,
    effort: Effort,
) -> list[str]:
    """A command, with the keywords that it was given and the flags that say how to judge."""
    values = {name: _as_flag(name, value) for name, value in given.items()}
    values |= {"test": _name(judging.test), "validation": judging.validation or None}
    values |= {"protocol": result.protocol, "seeds": effort.seeds, "whole": effort.whole}
    models = [f"--model={comparison.model}" for comparison in result.comparisons]
    return [command_line(["dctoolkit", *words, *flags(values), *models])]


def _as_flag(name: str, value: Any) -> Any:
    if name == "skip_unreadable":
        return value or None
    if name == "image_folder":
        return _name(value)
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return name_of(value) if callable(value) else value


def _name(data: object) -> str | None:
    if data is None:
        return None
    return Path(data).name if isinstance(data, str | os.PathLike) else type(data).__name__
