"""The command line. It parses and displays; torch is imported only once a command has work."""

import errno
import warnings
from typing import Any

import click

from dctoolkit.cli.cache import cache
from dctoolkit.cli.compare import compare
from dctoolkit.cli.compress import compress
from dctoolkit.cli.evaluate import evaluate
from dctoolkit.cli.files import export, info
from dctoolkit.cli.importing import import_
from dctoolkit.cli.methods import methods
from dctoolkit.errors import DCToolkitError, DCToolkitWarning
from dctoolkit.utils.progress import printable


class CommandError(click.ClickException):
    """One line on stderr, with no usage text above it."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", DCToolkitWarning)
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except click.UsageError as error:
            raise CommandError(error.format_message(), error.exit_code) from error
        except DCToolkitError as error:
            raise CommandError(str(error)) from error
        except OSError as error:
            if error.errno == errno.EPIPE:  # a closed pipe, which click ends quietly
                raise
            where = f"{error.filename}: " if error.filename else ""
            raise CommandError(f"{where}{error.strerror or error}") from error


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"Warning: {printable(message)}", err=True)


@click.group(
    cls=Commands, commands=[compress, evaluate, compare, export, import_, info, methods, cache]
)
@click.version_option(package_name="dctoolkit")
def main() -> None:
    """Compress a labelled image data set into a few synthetic images per class."""
