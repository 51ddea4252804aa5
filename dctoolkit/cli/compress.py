"""`dctoolkit compress`, whose flags include the chosen method's own options."""

import math
import signal
import time
from pathlib import Path
from typing import Any

import click

import dctoolkit
from dctoolkit.cli import data_flags, flags
from dctoolkit.method import registry
from dctoolkit.method.options import Option, options_of, preset_values
from dctoolkit.utils.progress import printable
from dctoolkit.utils.shell import command_line
from dctoolkit.utils.units import (
    format_bytes,
    format_duration,
    format_shape,
    format_sizes,
    parse_bytes,
    parse_share,
)


class MethodCommand(click.Command):
    """Reads `--method` first, and then parses everything with that method's flags added."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["started"] = time.monotonic()  # loading a plugin imports torch, which counts
        probe = click.Context(self, ignore_unknown_options=True, resilient_parsing=True)
        given, _, _ = self.make_parser(probe).parse_args(list(args))
        named = given.get("method")
        if isinstance(named, str) or "--help" not in args:
            flags_by_name: dict[str, click.Option] = {}
            for name in [named] if isinstance(named, str) else registry.default_names():
                method = registry.load_method(name)
                paper = preset_values(method, "paper")
                flags_by_name |= {o.name: _flag(name, o, paper) for o in options_of(method)}
            ctx.meta["flags"] = flags_by_name.values()
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), *ctx.meta.get("flags", ())]


def _flag(method: str, option: Option, paper: Any) -> click.Option:
    flag = option.name.replace("_", "-")
    values = "" if option.default is None else f"default: {option.default}"
    if paper.get(option.name, option.default) != option.default:
        published = "as published" if paper[option.name] is None else paper[option.name]
        values += f"; paper: {published}"
    return click.Option(
        [f"--{flag}/--no-{flag}" if option.kind is bool else f"--{flag}", option.name],
        type=click.Choice(option.choices) if option.choices else option.kind,
        default=None,
        help=f"({method}) {option.help}" + (f"  [{values.lstrip('; ')}]" if values else ""),
    )


@click.command(
    cls=MethodCommand, epilog="`compress --method NAME --help` adds that method's own options."
)
@click.argument("data", required=False)
@click.option("--method", metavar="NAME", help="One of `dctoolkit methods`.")
@click.option("-o", "--output", type=Path, help="[default: DATA-METHOD-ipcN.safetensors]")
@click.option("--preset", metavar="[fast|paper]", help="Tuned for speed, or as published.")
@flags.making
@click.option("--bytes", metavar="SIZE", help="A budget for the whole file instead: 300kB, 2MB.")
@click.option(
    "--keep", metavar="SHARE", help="Or find the least size that keeps this accuracy: 95%."
)
@click.option(
    "--minimise",
    type=click.Choice(["images", "bytes"]),
    help="What --keep counts.  [default: images]",
)
@data_flags.reading
@flags.device
@flags.workers
@click.option("--force", is_flag=True, help="Replace the output if it exists.")
@click.option("--restart", is_flag=True, help="Discard an unfinished run, and train teachers anew.")
@click.pass_context
def compress(
    ctx: click.Context,
    /,
    data: str | None,
    output: Path | None,
    force: bool,
    restart: bool,
    **given: Any,
) -> None:
    """Make a small training set from DATA.

    DATA is a folder of class folders, a label table, an archive, Parquet, IDX or NumPy files, or
    one of digits, mnist, fashion-mnist, svhn, cifar10 and cifar100. The default is digits. An
    interrupted run goes on when the same command is repeated.
    """
    from dctoolkit.compression.compress import unfinished
    from dctoolkit.runtime import torchrun

    options, started = flags.given(given), ctx.meta["started"]
    output = (output or _default_output(data, options)).expanduser()
    options |= {"force": force, "restart": restart, "distributed": torchrun.launched()}
    try:
        small = dctoolkit.compress(data, output=output, started=started, **options)
    except KeyboardInterrupt:
        if unfinished(output).exists() and torchrun.is_rank_zero():
            click.echo("Stopped. Repeat the command to go on from here.", err=True)
        ctx.exit(128 + signal.SIGINT)
    if torchrun.is_rank_zero():
        for line in _summary(small, output, time.monotonic() - started):
            click.echo(printable(line))


def _default_output(data: str | None, options: dict[str, Any]) -> Path:
    from dctoolkit.compression.choose_method import method_for

    method = method_for(data, options)
    if data is None:
        data = "no-data" if getattr(method, "outline", lambda: None)() else "digits"
    name = Path(data).resolve().name.partition(".")[0] or "data"
    budget = f"ipc{options.get('ipc', 10)}"
    if "bytes" in options:
        budget = format_bytes(parse_bytes(options["bytes"])).replace(" ", "")
    if "keep" in options:
        budget = f"keep{100 * parse_share(options['keep']):g}"
    return Path(f"{name}-{registry.name_of_method(type(method))}-{budget}.safetensors")


def _summary(small: "dctoolkit.CondensedSet", output: Path, seconds: float) -> list[str]:
    metadata, source, data = small.metadata, small.metadata.source, small.training_images
    before, after = (
        source.disk_bytes or source.images * math.prod(small.shape),
        output.stat().st_size,
    )
    had = f"{source.images:,} images, {format_shape(small.shape)}: {format_bytes(before)}"
    had += " on disk" if source.disk_bytes else " of pixels"
    stored, (height, width) = f"{len(small.labels):,} images", data.pixels.shape[2:]
    if len(data) > len(small.labels):
        stored += f" that hold {len(data):,} tiles"
    if (height, width) != data.size:
        stored += f" of {height}×{width}, enlarged for training"
    share = f" ({100 * after / before:.3g}%)" if before else ""
    evaluate = ["dctoolkit", "evaluate", f"./{output}" if str(output).startswith("-") else output]
    if not (source.holdout or source.has_test):
        evaluate += ["--test", "YOUR_TEST_DATA"]
    return [
        f"Before    {had if before else 'no data'}",
        f"After     {stored}: {format_bytes(after)} on disk{share}",
        *([f"Holds     {format_sizes(small.nbytes)}"] if small.soft else []),
        *(
            [f"Keeps     {metadata.kept:.1%} of the whole data's accuracy, on held-out images"]
            if metadata.kept
            else []
        ),
        f"Time      {format_duration(seconds)} by {metadata.method}",
        f"File      {output}",
        f"Evaluate  {command_line(evaluate)}",
    ]
