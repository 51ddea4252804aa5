"""The storage policy that Avalanche's replay plugins take."""

import copy
import os
import time
from typing import Any

from avalanche.training.storage_policy import ExemplarsBuffer

from dctoolkit import CondensedSet, DCToolkitError, Method, OptionError, require_positive
from dctoolkit_avalanche import checkpoint, items
from dctoolkit_avalanche.condenser import Condenser
from dctoolkit_avalanche.memory import Memory
from dctoolkit_avalanche.rehearsal import Rehearsal

_OURS = ("ipc", "bytes", "size", "holdout", "output", "checkpoint", "started", "distributed")
_STREAMED = 256  # images in an experience, at most


class CondensedBuffer(ExemplarsBuffer):
    """A replay memory that keeps images while they fit, and condenses them once they do not.

    Args:
        max_size: Stored images, which the classes seen share equally.
        method: An installed method's name, or a method's class. The default needs no download.
        per_class: A fixed number for each class instead, so that old classes never shrink.
        **options: Those of `dctoolkit.compress`. `time` is for one whole experience, and is a
            minute by default.

    Example:
        >>> plugin = ReplayPlugin(100, storage_policy=CondensedBuffer(100, "dm", time="30s"))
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
        if taken := [name for name in (*_OURS, "classes") if name in options]:
            raise OptionError(f"a memory sets {taken[0]} itself; it takes max_size and per_class")
        self.per_class = per_class
        self.condenser, self.memory = Condenser(method, options), Memory()
        self.form: items.Form | None = None
        self._start_clock()

    @property
    def condensed(self) -> CondensedSet:
        """The memory as an ordinary set."""
        if self.memory.condensed is None:
            raise DCToolkitError(
                "the memory is empty until the first experience has been trained on"
            )
        return self.memory.condensed

    @property
    def plugin(self) -> Rehearsal:
        """A new plugin of the kind that this buffer adds to its strategy."""
        return Rehearsal(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the memory as an ordinary dctoolkit file."""
        self.condensed.save(path)

    def streams(self, images: int) -> bool:
        """Whether an experience of this many images is one of an online stream."""
        return images <= min(self.max_size, _STREAMED)

    def update(self, strategy: Any, **kwargs: Any) -> None:
        """What Avalanche's plugins call. The base class's would warn each time."""
        self.post_adapt(strategy, strategy.experience)

    def post_adapt(self, agent_state: Any, exp: Any) -> None:
        started, seconds = time.monotonic(), self.condenser.seconds or 0
        if not len(exp.dataset):
            return
        images, form = items.read(exp.dataset)
        memory, streamed = copy.copy(self.memory), self.streams(len(exp.dataset))
        new = memory.number(images)  # on a copy, so that an error leaves the memory as it was
        ipc = self._share(self.max_size, len(memory.groups))
        if memory.whole and self._fits(memory.seen):
            memory.keep_all(new, self.condenser, streamed=streamed)
        elif streamed:  # condensing may take as long as training has, and so at most doubles it
            earned = started - self._began - 2 * self._spent
            memory.sample(new, ipc, self.condenser, started + min(seconds, earned))
        else:
            memory.learn(new, ipc, self.condenser, started + seconds)
        self._spent += time.monotonic() - started
        self.memory, self.form = memory, form
        self._serve()
        plugins = getattr(agent_state, "plugins", None)
        if plugins is not None and not any(getattr(p, "rehearses", None) is self for p in plugins):
            plugins.append(self.plugin)

    def resize(self, strategy: Any, new_size: int) -> None:
        require_positive(new_size=new_size)
        memory = self.memory
        if memory.groups and not (memory.whole and sum(memory.held) <= new_size):
            deadline = time.monotonic() + (self.condenser.seconds or 0)
            memory.shrink(self._share(new_size, len(memory.groups)), self.condenser, deadline)
            self._serve()
        self.max_size = new_size

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, and the memory as the bytes of its file."""
        sizes = {"max_size": self.max_size, "per_class": self.per_class}
        return sizes | checkpoint.pack(self.condenser, self.memory, self.form)

    def __setstate__(self, state: dict[str, Any]) -> None:
        ExemplarsBuffer.__init__(self, state["max_size"])
        self.per_class = state["per_class"]
        self.condenser, self.memory, self.form = checkpoint.unpack(state)
        self._start_clock()
        self._serve()

    def _start_clock(self) -> None:
        self._began, self._spent = time.monotonic(), 0.0

    def _serve(self) -> None:
        if self.form:
            self.buffer = items.serve(self.condensed, self.memory.groups, self.form)

    def _fits(self, counts: list[int]) -> bool:
        return max(counts) <= self.per_class if self.per_class else sum(counts) <= self.max_size

    def _share(self, size: int, classes: int) -> int:
        each = self.per_class or max(1, size // classes)
        if each * classes > size:
            raise OptionError(
                f"a memory of {size} images is too small for {classes} classes of {each}; "
                f"max_size must be {each * classes} or more"
            )
        return each
