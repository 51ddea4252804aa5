"""`dctoolkit methods`."""

import inspect

import click
from rich.table import Table

from dctoolkit.errors import PluginError
from dctoolkit.method import registry
from dctoolkit.utils.progress import plain_console, printable


@click.command()
def methods() -> None:
    """List the installed methods, with the package and the state of each."""
    table = Table("Method", "Package", "State", "About", box=None, pad_edge=False)
    for name in registry.method_names():
        try:
            about = (inspect.getdoc(registry.load_method(name)) or "").partition("\n")[0]
            state = "default" if name in registry.default_names() else "ready"
        except PluginError as error:
            state, about = "broken", str(error)
        packages = ", ".join(registry.packages_of(name))
        table.add_row(*map(printable, (name, packages, state, about)))
    plain_console().print(table, soft_wrap=False)
