"""A ready strategy."""

import inspect
from typing import Any

from avalanche.training.plugins import GDumbPlugin, ReplayPlugin
from avalanche.training.templates import SupervisedTemplate

from dctoolkit import Method
from dctoolkit_avalanche.buffer import DEFAULT_SIZE, CondensedBuffer


class CondensedReplay(SupervisedTemplate):
    """Avalanche's `Replay`, with a condensed memory of `mem_size` images, or of `max_bytes`.

    It takes `Replay`'s arguments, and those of `CondensedBuffer`. With `retrain`, each experience
    is condensed first, and the model's first weights are then trained on the memory alone.
    """

    def __init__(
        self,
        *,
        mem_size: int | None = None,
        method: str | type[Method] | None = None,
        retrain: bool = False,
        plugins: list[Any] | None = None,
        **arguments: Any,
    ) -> None:
        theirs = inspect.signature(SupervisedTemplate.__init__).parameters
        options = {name: value for name, value in arguments.items() if name not in theirs}
        options.setdefault("device", arguments.get("device", "cpu"))
        if mem_size is None and options.get("max_bytes") is None:
            mem_size = DEFAULT_SIZE
        buffer = CondensedBuffer(mem_size, method, **options)
        plugin = (GDumbPlugin if retrain else ReplayPlugin)(buffer.max_size)
        plugin.storage_policy = buffer
        super().__init__(
            plugins=[*(plugins or ()), plugin],
            **{name: value for name, value in arguments.items() if name in theirs},
        )

    @property
    def memory(self) -> CondensedBuffer:
        """Looked up each time, since loading a checkpoint replaces the plugins."""
        policies = (getattr(plugin, "storage_policy", None) for plugin in self.plugins)
        return next(policy for policy in policies if isinstance(policy, CondensedBuffer))


# Avalanche wraps each strategy's constructor to refuse keywords that it does not know, which a
# method's options are. The buffer refuses a misspelt one instead.
CondensedReplay.__init__ = inspect.unwrap(CondensedReplay.__init__)  # type: ignore[method-assign]
