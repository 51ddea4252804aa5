"""The flags of the commands that judge sets."""

from pathlib import Path

import click

from dctoolkit.cli import data_flags, flags

judging = flags.together(
    click.option("--test", metavar="DATA", help="Test data.  [default: the source's own split]"),
    click.option("--validation", is_flag=True, help="Score on the share kept by --holdout."),
    click.option(
        "--model",
        metavar="NAME",
        multiple=True,
        help="The network: convnet, mlp, lenet, alexnet, vgg11, resnet18, convnet:width=64, "
        "timm/NAME or package.module:function; pretrained, timm/NAME.TAG or ARCHITECTURE=FILE. "
        "May be repeated.",
    ),
    click.option(
        "--protocol",
        type=click.Choice(["quick", "probe", "finetune", "fixed", "paper", "paper-dc"]),
        help="How it is trained.  [default: probe for a pretrained network or a set that was made "
        "for one, else quick]",
    ),
    click.option(
        "--seeds", type=int, help="Trainings on a set, and controls.  [default: the protocol's]"
    ),
    click.option(
        "--whole/--no-whole",
        default=None,
        help="Score the whole data set in full, or not at all.  [default: as far as is cheap]",
    ),
    click.option("--report", type=Path, metavar="PAGE.html", help="Also write a page to share."),
    click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON."),
    data_flags.reading,
    flags.device,
    flags.workers,
)

keeping = click.option(
    "-o",
    "--output",
    type=Path,
    metavar="FOLDER",
    help="Keep the sets here. A stopped command then goes on when it is repeated.",
)
