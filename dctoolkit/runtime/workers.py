"""The processes that share a job, and the little that they say to one another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    """One worker alone, for whom each operation is a no-op. In a group, all must call each."""

    rank: int = 0
    size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def mine(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.size]

    def sum_(self, tensor: Tensor) -> Tensor:
        """Sum a tensor over the workers, in place."""
        return tensor

    def broadcast(self, value: T, sender: int = 0) -> T:
        """One worker's plain data and tensors."""
        return value

    def broadcast_(self, tensor: Tensor) -> None:
        """Overwrite a tensor with rank 0's."""

    def gather(self, value: T) -> list[T]:
        """Every worker's value, on every worker."""
        return [self.broadcast(value, sender) for sender in range(self.size)]

    def raise_if_failed(self) -> None:
        """Raise the error that has ended another worker, if any. It waits for nobody."""
