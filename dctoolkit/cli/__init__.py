"""The command line. It parses and displays; torch is imported only once a command has work."""

import codecs
import errno
import io
import sys
import warnings
from typing import Any

import click

from dctoolkit.cli.cache import cache
from dctoolkit.cli.compare import compare
from dctoolkit.cli.compress import compress
from dctoolkit.cli.evaluate import evaluate
from dctoolkit.cli.files import export, info
from dctoolkit.cli.held_out import held_out
from dctoolkit.cli.importing import import_
from dctoolkit.cli.methods import methods
from dctoolkit.cli.sweep import sweep
from dctoolkit.errors import DCToolkitError, DCToolkitWarning
from dctoolkit.utils.progress import printable


class CommandError(click.ClickException):
    """One line on stderr, with no usage text above it."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


class Commands(click.Group):
    def main(self, *args: Any, **settings: Any) -> Any:
        """Redirected output on Windows has a legacy code page, which lacks many characters."""
        codecs.register_error("dctoolkit", _in_ascii)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="dctoolkit")
        return super().main(*args, **settings)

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


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].replace("×", "x").replace("±", "+/-")
    return text.encode("ascii", "backslashreplace").decode(), error.end


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"Warning: {printable(message)}", err=True)


@click.group(
    cls=Commands,
    commands=[compress, evaluate, compare, sweep, export, import_, held_out, info, methods, cache],
)
@click.version_option(package_name="dctoolkit")
def main() -> None:
    """Compress a labelled image data set into a small one that trains almost as well."""
