"""What the accuracy benchmark runs."""

from dataclasses import dataclass

SETS = ("cifar10", "fashion-mnist")


@dataclass(frozen=True)
class Trial:
    protocol: str
    seeds: int


PAPER = Trial("paper", 2)
PAPER_DC = Trial("paper-dc", 2)  # as DC's own table was scored


@dataclass(frozen=True)
class Entry:
    data: str
    method: str
    minutes: float
    trials: tuple[Trial, ...]
    ipc: int = 10

    @property
    def key(self) -> str:
        return f"{self.data} {self.method} ipc{self.ipc} {self.minutes}m"

    @property
    def flags(self) -> tuple[str, ...]:
        return f"--method={self.method}", f"--ipc={self.ipc}", f"--time={self.minutes}m"


PLAN = [
    *(Entry(d, "mosaic", 10, (PAPER,)) for d in SETS),
    Entry("cifar10", "dm", 0.75, (PAPER,)),
    Entry("fashion-mnist", "dm", 2, (PAPER,)),
    *(Entry(d, "dsa", 15, (PAPER,)) for d in SETS),
    Entry("cifar10", "dc", 15, (PAPER_DC,)),
    Entry("fashion-mnist", "dc", 2, (PAPER_DC,)),
    *(Entry(d, "dm", 2, (PAPER,), ipc=1) for d in SETS),
    *(Entry(d, "dsa", 2, (Trial("paper", 5),), ipc=1) for d in SETS),
    Entry("cifar10", "dm", 15, (Trial("paper", 1),), ipc=50),
    Entry("cifar100", "dm", 15, (Trial("paper", 1),)),
]
