"""The baseline that every method has to beat."""

from dataclasses import dataclass

from torch import Tensor

from dctoolkit import Method, Run, Task, hookimpl


@dataclass(frozen=True, kw_only=True)
class RandomSubset:
    """Baseline: real images, drawn at random."""

    def split(self, task: Task) -> list[list[int]]:
        return task.by_class()

    def condense(self, run: Run) -> Tensor:
        return run.initial("real")


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"random": RandomSubset}
