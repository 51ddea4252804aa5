"""Where a sweep's figures lie in a box of 100 × 100, whose y runs downwards."""

import math
from dataclasses import dataclass

from dctoolkit.evaluation.curve import Curve

Place = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Chart:
    levels: list[tuple[int, float]]
    """Round accuracies, and the height of each."""
    ours: list[Place]
    controls: list[Place]
    band: list[Place]
    """The outline of the interval around the controls."""
    whole: float | None


def draw(curve: Curve) -> Chart:
    """Sizes are on a logarithmic axis."""
    first, last = curve.points[0].size, curve.points[-1].size
    ours, controls, upper, lower = [], [], [], []
    for point in curve.points:
        x = 3 + 94 * math.log(point.size / first) / math.log(last / first) if first < last else 50
        result = point.evaluation
        ours.append((x, result.accuracy.mean))
        if result.control and result.difference:
            mean, margin = result.control.mean, result.difference.margin or 0
            controls.append((x, mean))
            upper.append((x, min(100, mean + margin)))
            lower.append((x, max(0, mean - margin)))
    whole = [curve.whole.score.accuracy.mean] if curve.whole else []
    values = [value for _, value in ours + upper + lower] + whole
    step = 10 if max(values) - min(values) > 25 else 5
    low = min(100 - step, step * math.floor(min(values) / step))
    high = min(100, step * math.ceil((max(values) + 2) / step))

    def height(value: float) -> float:
        return round(100 * (high - value) / (high - low), 1)

    def placed(points: list[Place]) -> list[Place]:
        return [(round(x, 1), height(value)) for x, value in points]

    return Chart(
        levels=[(value, height(value)) for value in range(low, high + 1, step)],
        ours=placed(ours),
        controls=placed(controls),
        band=placed(upper + lower[::-1]),
        whole=height(whole[0]) if whole else None,
    )
