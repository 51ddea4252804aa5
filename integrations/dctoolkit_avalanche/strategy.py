"""A ready strategy."""

import inspect
from typing import Any

from avalanche.training.plugins import GDumbPlugin, ReplayPlugin
from avalanche.training.templates import SupervisedTemplate

from dctoolkit import Method
from dctoolkit_avalanche.buffer import CondensedBuffer


class CondensedReplay(SupervisedTemplate):
    """Avalanche's `Replay`, with a condensed memory of `mem_size` stored images.

    It takes `Replay`'s arguments, and those of `CondensedBuffer`. With `retrain`, each experience
    is condensed first, and the model's first weights are then trained on the memory alone.
    """

    def __init__(
        self,
        *,
        mem_size: int = 200,
        method: str | type[Method] | None = None,
        retrain: bool = False,
        plugins: list[Any] | None = None,
        **arguments: Any,
    ) -> None:
        theirs = inspect.signature(SupervisedTemplate.__init__).parameters
        options = {name: value for name, value in arguments.items() if name not in theirs}
        options.setdefault("device", arguments.get("device", "cpu"))
        plugin = GDumbPlugin(mem_size) if retrain else ReplayPlugin(mem_size)
        plugin.storage_policy = CondensedBuffer(mem_size, method, **options)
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
