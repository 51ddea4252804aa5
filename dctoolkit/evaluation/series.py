"""Make several sets of one source, in a folder from which a stopped command goes on."""

import json
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from dctoolkit.compression.choose_method import method_for
from dctoolkit.compression.compress import compress, unfinished
from dctoolkit.compression.plan import read_for
from dctoolkit.compression.settings import parse_arguments
from dctoolkit.data.sources import Data, open_source
from dctoolkit.errors import DataError, OptionError
from dctoolkit.evaluation.judging import Judging
from dctoolkit.networks.factory import build_network
from dctoolkit.sets.condensed import CondensedSet, load
from dctoolkit.sets.export import folder_names
from dctoolkit.utils.checks import name_of
from dctoolkit.utils.progress import Progress, without_repeats
from dctoolkit.utils.seeding import private_state, reseed
from dctoolkit.utils.storage import check_writable, replacing

_INDEX = "dctoolkit.json"


@dataclass(kw_only=True)
class Series:
    """`shared` has the keywords of `compress` that all its sets have in common."""

    data: Data
    judging: Judging
    shared: Mapping[str, Any]
    folder: Path | None
    progress: bool
    _seconds: dict[str, float] = field(default_factory=dict)
    """For each set that was begun, in that order."""
    _said: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        parse_arguments(self.shared)
        if self.judging.test is not None:
            open_source(self.judging.test, self.judging.reading)
        if self.folder is None:
            return
        if (index := self.folder / _INDEX).is_file():
            try:
                saved = json.loads(index.read_text(encoding="utf-8"))
                settings, self._seconds = dict(saved["settings"]), dict(saved["seconds"])
            except (ValueError, KeyError, TypeError) as error:
                raise OptionError(f"{index} is damaged; name another folder") from error
            if changed := sorted({name for name, _ in settings.items() ^ self._settings.items()}):
                raise OptionError(
                    f"the sets in {self.folder} were made with another {changed[0]}; "
                    "name another folder"
                )
        elif self.folder.exists() and (not self.folder.is_dir() or any(self.folder.iterdir())):
            raise OptionError(f"{self.folder} exists and is not an empty folder")
        self.folder.mkdir(parents=True, exist_ok=True)
        check_writable(index)

    def read(self, arguments: Mapping[str, Any]) -> str:
        """Decode the data for a set, outside its time, and check that it can then be judged."""
        arguments = {**self.shared, **arguments}
        settings, reading, _ = parse_arguments(arguments)
        source, device = open_source(self.data, reading), self.judging.device
        with Progress(self.progress) as display, private_state(device):
            reseed(device, settings.seed, "reading")
            data = read_for(source, method_for(self.data, arguments), settings, display)
        tested = self.judging.test is not None or (source.test and not self.judging.validation)
        if not tested and not len(data.validation):
            raise DataError(
                f"no images of {source.name!r} were held out; name test data with --test, "
                "or add --holdout 0.1"
            )
        return data.fingerprint

    def make(
        self, name: str, arguments: Mapping[str, Any], fingerprint: str, *, afresh: bool
    ) -> tuple[CondensedSet, float]:
        """A set and its seconds. `afresh` keeps it from using a teacher that is cached."""
        self._seconds.setdefault(name, 0.0)
        file = None
        if self.folder:
            files = dict(zip(self._seconds, folder_names(list(self._seconds)), strict=True))
            file = self.folder / f"{files[name]}.safetensors"
            self._save()
        if file and file.exists():
            if (made := load(file)).metadata.source.fingerprint != fingerprint:
                raise OptionError(f"{file} was made from other data; name another folder")
            return made, self._seconds[name]
        running: dict[str, Any] = {
            "device": self.judging.device,
            "workers": self.judging.workers,
            "output": file,
        }
        running["restart"] = afresh and not (file and unfinished(file).exists())
        _warm_up()
        began = time.monotonic()
        try:
            with without_repeats(self._said):  # the data is described once
                made = compress(
                    self.data, progress=self.progress, **{**self.shared, **arguments}, **running
                )
        finally:
            self._seconds[name] += time.monotonic() - began
            self._save()
        return made, self._seconds[name]

    @property
    def _settings(self) -> dict[str, str]:
        values = {name: value for name, value in self.shared.items() if value is not None}
        return {name: name_of(v) if callable(v) else str(v) for name, v in values.items()}

    def _save(self) -> None:
        if self.folder:
            with replacing(self.folder / _INDEX) as temporary:
                saved = {"settings": self._settings, "seconds": self._seconds}
                temporary.write_text(json.dumps(saved, indent=2), encoding="utf-8")


def as_folder(path: str | os.PathLike[str] | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def _warm_up() -> None:
    """Slow imports and compiling happen here, and not in the first set's time."""
    with private_state():
        network = build_network("convnet:width=16", (1, 8, 8), 2)
        network(torch.zeros(1, 1, 8, 8)).sum().backward()
        torch.optim.Adam(network.parameters())
