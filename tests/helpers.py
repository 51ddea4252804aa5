import subprocess
import sys

import dctoolkit
from dctoolkit.contract import registry
from dctoolkit.data.sources import open_source
from dctoolkit.data.split import Request

METHODS = [name for name in registry.method_names() if registry.packages_of(name) == ["dctoolkit"]]

# Options that keep a method's preparation to a moment.
BRIEF = {"sre2l": {"teacher_epochs": 1}, "mosaic": {"expert_epochs": 1}}


def read(data, **request):
    return open_source(data).train(Request(**request))


def pick(data, **options):
    """Random selection, which passes real pixels through the whole pipeline unchanged."""
    return dctoolkit.compress(data, "random", **({"augment": "none", "progress": False} | options))


def flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def python(*args, **settings):
    command = [sys.executable, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **settings)
