"""A cache of trained teachers, so that a second run on the same data does not train again."""

import hashlib
import io
import math
import pickle
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from dctoolkit.utils.storage import cache_entry, replacing

_NEARLY = 0.9  # two runs with one budget never have quite the same time left


@dataclass
class Entry:
    """One finished training loop, with the time that it was allowed."""

    path: Path
    reuse: bool
    found: bool = False

    def load(self, seconds: float) -> dict[str, Any] | None:
        """The loop's last state, unless training for `seconds` now would get further."""
        if self.reuse:
            with suppress(RuntimeError, EOFError, OSError, pickle.UnpicklingError):
                saved = torch.load(self.path, map_location="cpu", weights_only=True)
                # An untimed run promises the same bytes each time, so it takes no timed teacher.
                if saved["seconds"] >= _NEARLY * seconds or (saved["whole"] and seconds < math.inf):
                    self.found = True
                    return saved["loop"]
        return None

    def save(self, loop: dict[str, Any], seconds: float, whole: bool) -> None:
        buffer = io.BytesIO()
        torch.save({"loop": loop, "seconds": seconds, "whole": whole}, buffer)
        # A read-only or full cache costs only the next run's time.
        with suppress(OSError), replacing(self.path) as temporary:
            temporary.write_bytes(buffer.getbuffer())


@dataclass(frozen=True)
class TrainedCache:
    data: str
    """Identifies the real images."""
    reuse: bool

    def entry(self, network: nn.Module, *settings: object) -> Entry:
        key = (self.data, str(network), weights_digest(network), settings, torch.get_num_threads())
        return Entry(cache_entry("teachers", key), self.reuse)


def weights_digest(network: nn.Module) -> str:
    weights = {k: v.cpu().contiguous().clone() for k, v in network.state_dict().items()}
    return hashlib.sha256(safetensors.torch.save(weights)).hexdigest()
