"""The one hook that a plugin implements."""

from collections.abc import Mapping

import pluggy

from dctoolkit.method.protocol import Method

PROJECT = "dctoolkit"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def dctoolkit_methods() -> Mapping[str, type[Method]]:  # type: ignore[empty-body]
    """Return method classes by name. Each name needs an entry point of the same name."""
