"""The flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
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

judging = together(
    click.option("--test", metavar="DATA", help="[default: the source's held-out split]"),
    click.option("--validation", is_flag=True, help="Score on the share kept by --holdout."),
    click.option(
        "--model",
        metavar="NAME",
        multiple=True,
        help="convnet, mlp, lenet, alexnet, vgg11, resnet18, convnet:width=64,norm=batch, "
        "timm/NAME or package.module:function. May be repeated.",
    ),
    click.option(
        "--protocol", type=click.Choice(["quick", "paper"]), default="quick", show_default=True
    ),
    click.option(
        "--seeds", type=int, help="Networks for a set, and for its control.  [default: 3]"
    ),
    click.option("--report", type=Path, metavar="PAGE.html", help="Also write a page to share."),
    click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON."),
)

device = click.option("--device", metavar="[cpu|cuda|mps]", help="[default: the fastest present]")
workers = click.option("--workers", type=int, help="Processes on a CPU.  [default: one per core]")

running = together(
    click.option("--skip-unreadable", is_flag=True, help="Go on without files that do not decode."),
    device,
)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user set. The others take the Python call's defaults."""
    return {name: value for name, value in options.items() if value is not None}
