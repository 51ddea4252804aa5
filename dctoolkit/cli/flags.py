"""The flags that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


augment = click.option(
    "--augment", metavar="auto|none|LIST", help="Families such as crop,scale,flip."
)

making = together(
    click.option("--ipc", type=int, help="Stored images per class.  [default: 10]"),
    click.option("--time", metavar="DURATION", help="A wall-clock budget for a set: 90s, 5m, 1h."),
    click.option(
        "--steps", type=int, help="A number of steps instead; a seed then fixes the file."
    ),
    click.option("--factor", type=int, help="Pack F×F tiles into each image; 1 is plain images."),
    click.option(
        "--size", metavar="N|HxW", help="The images' size.  [default: follows the data and method]"
    ),
    augment,
    click.option(
        "--holdout", type=float, help="The fraction of each class held out for validation."
    ),
    click.option("--seed", type=int, help="The random seed.  [default: 0]"),
)

device = click.option("--device", metavar="[cpu|cuda|mps]", help="[default: the fastest present]")
workers = click.option("--workers", type=int, help="Processes on a CPU.  [default: one per core]")


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user set. The others take the Python call's defaults."""
    return {name: value for name, value in options.items() if value is not None}
