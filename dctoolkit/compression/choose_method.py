"""From a method's name, or from none, to the method with its options."""

from collections.abc import Mapping
from typing import Any

from dctoolkit.compression.settings import Settings, parse_arguments
from dctoolkit.data.sources import Data, open_source
from dctoolkit.data.split import Source
from dctoolkit.method import registry
from dctoolkit.method.options import RESERVED, configure, options_of
from dctoolkit.method.protocol import Method, Preview

_SMALL_SIDE = 64


def check_options(method: str | type[Method] | None, **options: Any) -> Method:
    """The method as `compress` would set it up, so that a bad option is found before any data.

    Args:
        method: A name or a class. None stands for the default for small images.
        options: Any keywords of `compress`, and the method's own.
    """
    own = {name: value for name, value in options.items() if name not in RESERVED}
    if method is None:
        return _candidates(own, options.get("preset", "fast"))[-1]
    kind = registry.load_method(method) if isinstance(method, str) else method
    return configure(kind, options.get("preset", "fast"), own)


def default_for(
    source: Source, settings: Settings, options: Mapping[str, Any]
) -> tuple[Method, str]:
    """The default method for a job, and why. Only those that have these options count."""
    candidates = _candidates(options, settings.preset)
    size = settings.size or source.native_size()
    preview = Preview(size=size, bytes=settings.bytes, factor=settings.factor)
    for method in candidates:
        if hasattr(method, "claim") and (reason := method.claim(preview)):
            return method, reason
    small = max(size) <= _SMALL_SIDE
    return candidates[
        -1
    ], "the default for small images" if small else "the default for these options"


def method_for(data: Data | None, arguments: Mapping[str, Any]) -> Method:
    """The method that `compress` runs when it is called with these keywords."""
    if arguments.get("method") or data is None:
        return check_options(**{"method": None, **arguments})
    settings, reading, own = parse_arguments(arguments)
    return default_for(open_source(data, reading), settings, own)[0]


def _candidates(options: Mapping[str, Any], preset: str) -> list[Method]:
    """Those that make a claim come first."""
    kinds = sorted(registry.default_methods(), key=lambda kind: not hasattr(kind, "claim"))
    able = [kind for kind in kinds if set(options) <= {o.name for o in options_of(kind)}]
    return [configure(kind, preset, options) for kind in able or kinds[-1:]]
