"""The flags that say how to read data. Each is named after a field of `ReadOptions`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

_FLAGS = (
    click.option("--label-column", metavar="NAME", help="The table's column of labels."),
    click.option("--image-column", metavar="NAME", help="Its column of images or file names."),
    click.option("--split-column", metavar="NAME|none", help="Its column of train, val and test."),
    click.option("--image-folder", metavar="FOLDER", help="Where the table's images are."),
    click.option("--skip-unreadable", is_flag=True, help="Go on without files that do not decode."),
)


def reading(command: F) -> F:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command
