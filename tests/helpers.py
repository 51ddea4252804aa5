import json
import os
import platform
import subprocess
import sys
from importlib.util import find_spec

import pytest
import safetensors.torch

import dctoolkit
from dctoolkit.data.sources import open_source
from dctoolkit.data.split import Request
from dctoolkit.method import registry
from dctoolkit.sets.header import BLANK, sealed

METHODS = [name for name in registry.method_names() if registry.packages_of(name) == ["dctoolkit"]]

# Options that keep a method's preparation to a moment.
BRIEF = {
    "sre2l": {"teacher_epochs": 1},
    "mosaic": {"expert_epochs": 1},
    "etch": {"expert_epochs": 1},
    "retouch": {"backbone": "dctoolkit.networks.classic:smallnet", "backbone_size": 32},
}


def missing(what):
    """Skip, except in CI, where nothing may be left out unseen."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must have {what}")
    pytest.skip(f"needs {what}", allow_module_level=True)


def needs(library):
    if library == "nni" and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("NNI has no wheel for this processor", allow_module_level=True)
    if not find_spec(library):
        missing(f"the {library} extra")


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


def rewritten(source, target, change):
    """Copy a file, letting `change` edit its decoded metadata and its tensors."""
    with safetensors.safe_open(source, "pt") as file:
        header = json.loads(file.metadata()["dctoolkit"])
    tensors = safetensors.torch.load(source.read_bytes())
    change(header, tensors)
    text = json.dumps(header | {"checksum": BLANK}, separators=(",", ":"))
    target.write_bytes(sealed(safetensors.torch.save(tensors, {"dctoolkit": text})))
    return target
