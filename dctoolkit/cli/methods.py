"""`dctoolkit methods`. Importing a method imports torch, so that is avoided where it can be."""

import ast
import inspect
import json
import sys
from collections import defaultdict
from contextlib import suppress
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path

import click

from dctoolkit.errors import PluginError
from dctoolkit.method import hooks, registry
from dctoolkit.utils.progress import plain_console, printable
from dctoolkit.utils.storage import cache_entry, replacing


@click.command()
def methods() -> None:
    """List the installed methods, with the package and the state of each."""
    from rich.table import Table

    table = Table("Method", "Package", "State", "About", box=None, pad_edge=False)
    offers: dict[str, list[tuple[str, EntryPoint]]] = defaultdict(list)
    for point in entry_points(group=hooks.PROJECT):
        offers[point.name].append((point.dist.name if point.dist else point.module, point))
    defaults = registry.default_names()
    for name, offered in sorted(offers.items()):
        ours = dict(offered).get(hooks.PROJECT)
        try:
            about = (ours and _from_source(ours)) or _remembered(name, [p for _, p in offered])
            state, about = "default" if name in defaults else "ready", about.partition("\n")[0]
        except PluginError as error:
            state, about = "broken", str(error)
        packages = ", ".join(sorted(package for package, _ in offered))
        table.add_row(*map(printable, (name, packages, state, about)))
    plain_console().print(table, soft_wrap=False)


def _from_source(point: EntryPoint) -> str | None:
    """One of our own modules defines its method's class, and ends with `{"name": Class}`."""
    spec = find_spec(point.module)
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        return None
    body = ast.parse(Path(spec.origin).read_bytes()).body
    hook = "".join(ast.unparse(n) for n in body if getattr(n, "name", "") == "dctoolkit_methods")
    for node in body:
        if isinstance(node, ast.ClassDef) and any(
            f"{point.name!r}: {node.name}{end}" in hook for end in ",}"
        ):
            return ast.get_docstring(node)
    return None


def _remembered(name: str, points: list[EntryPoint]) -> str:
    """A method that loaded is not loaded again until files change. A broken one always is."""
    entry = cache_entry("methods", sys.executable, name, suffix=".json")
    stamp = ascii([(point.value, _change_times(point)) for point in points])
    with suppress(OSError, ValueError, KeyError):
        return json.loads(entry.read_bytes())[stamp]
    about = inspect.getdoc(registry.load_method(name)) or ""
    with suppress(OSError), replacing(entry) as temporary:
        temporary.write_text(json.dumps({stamp: about}))
    return about


def _change_times(point: EntryPoint) -> list[tuple[str, int, int]]:
    """Of the plugin's own code, and of each installed package, on any of which it may depend."""
    files = [file for folder in sys.path for file in Path(folder).glob("*.dist-info")]
    with suppress(ImportError, ValueError):
        if spec := find_spec(point.module.partition(".")[0]):
            folders = spec.submodule_search_locations
            files += [file for folder in folders or () for file in Path(folder).rglob("*.py")]
            files += [Path(spec.origin)] if spec.origin and not folders else []
    return sorted((str(f), f.stat().st_mtime_ns, f.stat().st_size) for f in files if f.exists())
