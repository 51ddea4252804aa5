from contextlib import contextmanager

import pytest
from helpers import python


@contextmanager
def pip_installed(package, site):
    """Install a plugin as its user would, but into a folder, and for this block alone."""
    flags = ["--no-index", "--no-build-isolation", "--disable-pip-version-check", "--target", site]
    result = python("-m", "pip", "install", *flags, package)
    assert result.returncode == 0, result.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        yield
