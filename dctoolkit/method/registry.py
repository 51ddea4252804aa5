"""Find methods by entry-point name, and import only the one that is asked for."""

from importlib.metadata import EntryPoint, distribution, entry_points

import pluggy

from dctoolkit.errors import OptionError, PluginError
from dctoolkit.method import hooks
from dctoolkit.method.options import options_of
from dctoolkit.method.protocol import Method

_loaded: dict[type[Method], str] = {}


def method_names() -> list[str]:
    """The installed methods. No plugin is imported."""
    return sorted(entry_points(group=hooks.PROJECT).names)


def default_names() -> list[str]:
    """The candidates for the default, which this distribution's own metadata names."""
    return sorted(distribution(hooks.PROJECT).entry_points.select(group="dctoolkit.default").names)


def default_methods() -> list[type[Method]]:
    return [load_method(name) for name in default_names()]


def name_of_method(method: type[Method]) -> str:
    """The name that it was loaded by, or else its class's."""
    return _loaded.get(method, method.__name__)


def packages_of(name: str) -> list[str]:
    """The packages that offer a method of this name."""
    return sorted(_package(point) for point in entry_points(group=hooks.PROJECT, name=name))


def load_method(name: str) -> type[Method]:
    """Import one method. Whatever goes wrong in its plugin is reported with the package's name."""
    points = list(entry_points(group=hooks.PROJECT, name=name))
    if not points:
        raise OptionError(f"unknown method {name!r}; installed: {', '.join(method_names())}")
    # Installing a package must not be able to replace, or disable, one of our own methods.
    point, *others = [p for p in points if _package(p) == hooks.PROJECT] or points
    if others:
        packages = " and ".join(packages_of(name))
        raise PluginError(f"method {name!r} is offered by {packages}; uninstall one of them")
    try:
        method = _ask_plugin(point)
    except (Exception, SystemExit) as error:
        cause = error if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
        raise PluginError(f"method {name!r} from {_package(point)} is broken: {cause}") from error
    _loaded[method] = name
    return method


def _ask_plugin(point: EntryPoint) -> type[Method]:
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    manager.register(point.load(), name=point.name)
    manager.check_pending()
    for offered in manager.hook.dctoolkit_methods():
        if point.name in offered:
            options_of(offered[point.name])  # checks the fields
            return offered[point.name]
    raise PluginError(f"no dctoolkit_methods hook in {point.value} returns that name")


def _package(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module
