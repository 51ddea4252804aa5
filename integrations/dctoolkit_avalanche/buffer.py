"""The storage policy that Avalanche's replay plugins take."""

import copy
import os
import time
from dataclasses import replace
from typing import Any

from avalanche.training.storage_policy import ExemplarsBuffer

from dctoolkit import (
    CondensedSet,
    DCToolkitError,
    Method,
    OptionError,
    parse_bytes,
    require_positive,
)
from dctoolkit_avalanche import checkpoint, items
from dctoolkit_avalanche.coded import CodedMemory
from dctoolkit_avalanche.condenser import Condenser, shape_of
from dctoolkit_avalanche.groups import Limits
from dctoolkit_avalanche.memory import Memory
from dctoolkit_avalanche.pretrained import was_pretrained
from dctoolkit_avalanche.rehearsal import Rehearsal

DEFAULT_SIZE = 200
"""Avalanche's. Its plugins insist on a `max_size` like their own, even of a memory in bytes."""

_OURS = ("ipc", "bytes", "size", "holdout", "output", "checkpoint", "started", "distributed")
_STREAMED = 256  # images in an experience, at most


class CondensedBuffer(ExemplarsBuffer):
    """A replay memory that keeps images while they fit, and condenses them once they do not.

    Args:
        max_size: Stored images, which the classes seen share equally.
        method: An installed method's name, or a method's class. The default needs no download.
        max_bytes: The size of the memory's whole file, such as `"300kB"`. Its images are coded.
        per_class: A fixed number for each class, so that old classes never shrink.
        **options: Those of `dctoolkit.compress`. `time` is for one whole experience, and is a
            minute by default. `backbone="model"` matches the memory in the strategy's network.

    Example:
        >>> plugin = ReplayPlugin(100, storage_policy=CondensedBuffer(100, "dm", time="30s"))
        >>> plugin = ReplayPlugin(storage_policy=CondensedBuffer(max_bytes="300kB"))
    """

    max_size: int

    def __init__(
        self,
        max_size: int | None = None,
        method: str | type[Method] | None = None,
        *,
        max_bytes: int | str | None = None,
        per_class: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(max_size or DEFAULT_SIZE)
        require_positive(max_size=max_size, per_class=per_class)
        if max_size is None and max_bytes is None:
            raise OptionError("give a memory its max_size, or its max_bytes")
        if taken := [name for name in (*_OURS, "classes", "keep") if name in options]:
            raise OptionError(
                f"a memory sets {taken[0]} itself; it takes max_size, max_bytes and per_class"
            )
        budget = None if max_bytes is None else parse_bytes(max_bytes)
        self.limits = Limits(images=max_size, per_class=per_class, bytes=budget)
        if budget and options.get("factor", 1) != 1:
            raise OptionError("factor packs raw images and max_bytes codes them; give only one")
        self.condenser = Condenser(method, options)
        self.memory: Memory | CodedMemory = CodedMemory() if budget else Memory()
        self.form: items.Form | None = None
        self._start_clock()

    @property
    def condensed(self) -> CondensedSet:
        """The memory as an ordinary set."""
        if (made := self.memory.condensed) is None:
            raise DCToolkitError(
                "the memory is empty until the first experience has been trained on"
            )
        return made

    @property
    def plugin(self) -> Rehearsal:
        """A new plugin of the kind that this buffer adds to its strategy."""
        return Rehearsal(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the memory as an ordinary dctoolkit file."""
        self.condensed.save(path)

    def streams(self, images: int) -> bool:
        """Whether an experience of this many images is one of an online stream."""
        return images <= min(self.limits.images or _STREAMED, _STREAMED)

    def update(self, strategy: Any, **kwargs: Any) -> None:
        """What Avalanche's plugins call. The base class's would warn each time."""
        self.post_adapt(strategy, strategy.experience)

    def post_adapt(self, agent_state: Any, exp: Any) -> None:
        started, seconds = time.monotonic(), self.condenser.seconds or 0
        if not len(exp.dataset):
            return
        images, form = items.read(exp.dataset)
        self.condenser.model = model = getattr(agent_state, "model", None)
        if not self.form and model is not None and was_pretrained(model, agent_state):
            self.condenser.prefer_own_model(shape_of(images)[1:])
        if self.limits.bytes:
            self.condenser.prefer_coded(shape_of(images))
        if streamed := self.streams(len(exp.dataset)):
            # Condensing may take as long as training has, and so at most doubles the time.
            seconds = min(seconds, started - self._began - 2 * self._spent)
        memory = copy.copy(self.memory)  # so that an error leaves the memory as it was
        memory.take(memory.number(images), self.limits, self.condenser, started + seconds, streamed)
        self._spent += time.monotonic() - started
        self.memory, self.form = memory, form
        self._serve()
        plugins = getattr(agent_state, "plugins", None)
        if plugins is not None and not any(getattr(p, "rehearses", None) is self for p in plugins):
            plugins.append(self.plugin)

    def resize(self, strategy: Any, new_size: int) -> None:
        require_positive(new_size=new_size)
        limits = replace(self.limits, images=new_size)
        self.condenser.model = getattr(strategy, "model", self.condenser.model)
        if self.form:
            deadline = time.monotonic() + (self.condenser.seconds or 0)
            self.memory.shrink(limits, self.condenser, deadline)
            self._serve()
        self.max_size, self.limits = new_size, limits

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, and the memory as the bytes of its file."""
        return checkpoint.pack(self.limits, self.condenser, self.memory, self.form)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.limits, self.condenser, self.memory, self.form = checkpoint.unpack(state)
        ExemplarsBuffer.__init__(self, self.limits.images or DEFAULT_SIZE)
        self._start_clock()
        self._serve()

    def _start_clock(self) -> None:
        self._began, self._spent = time.monotonic(), 0.0

    def _serve(self) -> None:
        if self.form:
            self.buffer = items.serve(self.memory, self.form)
