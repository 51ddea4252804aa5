"""What the accuracy benchmark runs."""

from dataclasses import dataclass

SETS = ("cifar10", "fashion-mnist")
PLAIN = ("--preset=paper", "--network=benchmarks.plain:PlainConvNet")


@dataclass(frozen=True)
class Trial:
    protocol: str
    seeds: int | None
    control: bool
    models: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return " ".join((self.protocol, *self.models))


QUICK = Trial("quick", None, control=True)
QUICK_ALONE = Trial("quick", None, control=False)
PAPER = Trial("paper", 2, control=False)  # its control is the entry for `random`, run once
PAPER_DC = Trial("paper-dc", 3, control=False)  # as DC's own table was scored


@dataclass(frozen=True)
class Entry:
    data: str
    method: str
    minutes: int | None
    trials: tuple[Trial, ...]
    ipc: int = 10
    variant: str = ""

    @property
    def name(self) -> str:
        return f"{self.method} {self.variant}".strip()

    @property
    def key(self) -> str:
        time = f"{self.minutes}m" if self.minutes else ""
        return f"{self.data} {self.name} ipc{self.ipc} {time}".strip()

    @property
    def flags(self) -> tuple[str, ...]:
        time = (f"--time={self.minutes}m",) if self.minutes else ()
        variant = {"": (), "packed": ("--factor=2",), "published": PLAIN}[self.variant]
        return (f"--method={self.method}", f"--ipc={self.ipc}", *time, *variant)


_BUDGETS = [
    *((d, m, t) for m, t in (("dm", 2), ("dsa", 15)) for d in SETS),
    ("cifar10", "dc", 15),
    ("fashion-mnist", "dc", 5),
]
# One ResNet-18 takes a quarter of an hour on one core.
_OTHERS = (Trial("quick", 2, True, ("vgg11",)), Trial("quick", 1, True, ("resnet18",)))

PLAN = [
    *(Entry(d, "dm", 5, (QUICK, PAPER)) for d in SETS),
    *(Entry(d, "mosaic", 5, (QUICK,)) for d in (*SETS, "tiny-imagenet-10")),
    *(Entry(d, m, t, (QUICK, PAPER_DC if m == "dc" else PAPER)) for d, m, t in _BUDGETS),
    Entry("cifar10", "mosaic", 10, (QUICK, PAPER, *_OTHERS)),
    Entry("fashion-mnist", "mosaic", 10, (QUICK, PAPER)),
    *(Entry(d, "random", None, (PAPER, PAPER_DC)) for d in SETS),
    *(Entry(d, "random", None, (PAPER,), variant="packed") for d in SETS),
    *(Entry(d, "dm", 2, (PAPER,), ipc=1) for d in SETS),
    *(Entry(d, "dc", 2, (Trial("paper-dc", 5, False),), ipc=1) for d in SETS),
    *(Entry(d, "dsa", 2, (Trial("paper", 5, False),), ipc=1) for d in SETS),
    Entry("cifar10", "dm", 15, (Trial("paper", 1, control=False),), ipc=50),
    # The baseline: the published recipe in stock float32 layers, stopped at our time.
    *(Entry(d, m, t, (QUICK_ALONE,), variant="published") for d, m, t in _BUDGETS),
]
