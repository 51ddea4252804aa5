"""The storage policy that Avalanche's replay plugins take."""

import os
import time
from typing import Any

from avalanche.training.storage_policy import ExemplarsBuffer

from dctoolkit import CondensedSet, DCToolkitError, Method, OptionError, require_positive
from dctoolkit_avalanche import items
from dctoolkit_avalanche.condenser import Condenser
from dctoolkit_avalanche.memory import Memory
from dctoolkit_avalanche.rehearsal import Rehearsal

_OURS = ("ipc", "size", "holdout", "checkpoint", "started", "distributed", "classes")


class CondensedBuffer(ExemplarsBuffer):
    """A memory of at most `max_size` stored images, condensed from each experience in turn.

    The classes seen share it equally, or each has `per_class` images. Other keywords are those of
    `dctoolkit.compress`; `time` is for one whole experience, and is a minute by default.
    """

    max_size: int

    def __init__(
        self,
        max_size: int,
        method: str | type[Method] | None = None,
        *,
        per_class: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(max_size)
        require_positive(max_size=max_size, per_class=per_class)
        if taken := [name for name in _OURS if name in options]:
            raise OptionError(f"a memory sets {taken[0]} itself; it takes max_size and per_class")
        self.per_class = per_class
        self.memory = Memory(Condenser(method, options))
        self.form: items.Form | None = None

    @property
    def condensed(self) -> CondensedSet:
        """The memory as an ordinary set."""
        if self.memory.condensed is None:
            raise DCToolkitError(
                "the memory is empty until the first experience has been trained on"
            )
        return self.memory.condensed

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the memory as an ordinary dctoolkit file."""
        self.condensed.save(path)

    def update(self, strategy: Any, **kwargs: Any) -> None:
        """What Avalanche's plugins call. The base class's would warn each time."""
        self.post_adapt(strategy, strategy.experience)

    def post_adapt(self, agent_state: Any, exp: Any) -> None:
        started = time.monotonic()
        if not len(exp.dataset):
            return
        images, self.form = items.read(exp.dataset)
        classes = len({*self.memory.groups, *(group for _, group in images)})
        self.memory.learn(images, self._share(self.max_size, classes), started)
        self.buffer = items.serve(self.condensed, self.memory.groups, self.form)
        plugins = getattr(agent_state, "plugins", None)
        if plugins is not None and not any(getattr(p, "rehearses", None) is self for p in plugins):
            plugins.append(Rehearsal(self))

    def resize(self, strategy: Any, new_size: int) -> None:
        require_positive(new_size=new_size)
        if self.form and self.memory.groups:
            self.memory.shrink(self._share(new_size, len(self.memory.groups)))
            self.buffer = items.serve(self.condensed, self.memory.groups, self.form)
        self.max_size = new_size

    def _share(self, size: int, classes: int) -> int:
        each = self.per_class or max(1, size // classes)
        if each * classes > size:
            raise OptionError(
                f"a memory of {size} images is too small for {classes} classes of {each}; "
                f"max_size must be {each * classes} or more"
            )
        return each
