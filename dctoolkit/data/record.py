"""What a set's file says about the real data that it was made from."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SourceRecord:
    """The real data that a set was made from."""

    name: str
    built_in: bool
    """Whether `name` is one of the sets known by name, and not a file's or a class's."""
    fingerprint: str
    images: int
    """How many the method could see. With 0, the set stands for no one source."""
    has_test: bool
    """Whether it came with a held-out split of its own."""
    holdout: float
    named_classes: bool
    skipped: tuple[str, ...]

    def __post_init__(self) -> None:
        if not re.fullmatch("[0-9a-f]{64}", self.fingerprint) or not 0 <= self.holdout < 1:
            raise ValueError("the source's fingerprint or holdout is malformed")
