"""Architecture search on a condensed set, with NNI's in-process engine and never its manager."""

import sys
from importlib.util import find_spec

if sys.version_info >= (3, 14):
    raise ImportError("dctoolkit_nni needs Python 3.13 or earlier: NNI 3.0 runs on no later one")
if not (find_spec("nni") and find_spec("pytorch_lightning")):
    raise ModuleNotFoundError(
        'dctoolkit_nni needs NNI, on x86-64. In a clone of dctoolkit: pip install ".[nni]"',
        name="nni",
    )

from dctoolkit_nni.check import ProxyCheck, check_proxy
from dctoolkit_nni.evaluator import in_process, proxy_evaluator
from dctoolkit_nni.one_shot import one_shot_loaders
from dctoolkit_nni.proxy import FAILED
from dctoolkit_nni.search import Trials, search
from dctoolkit_nni.space import ConvNetSpace
from dctoolkit_nni.trial_log import Trial

__all__ = [
    "FAILED",
    "ConvNetSpace",
    "ProxyCheck",
    "Trial",
    "Trials",
    "check_proxy",
    "in_process",
    "one_shot_loaders",
    "proxy_evaluator",
    "search",
]
