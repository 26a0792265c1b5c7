"""What a run has measured."""

import statistics
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = "x"
    at_most: float | None = None
    at_least: float | None = None
    details: dict = field(default_factory=dict)

    @property
    def met(self):
        if self.at_most is not None:
            return self.value <= self.at_most
        return self.at_least is None or self.value >= self.at_least

    @property
    def target(self):
        if self.at_most is not None:
            return f"at most {amount(self.at_most, self.unit)}"
        return "" if self.at_least is None else f"at least {amount(self.at_least, self.unit)}"

    def __str__(self):
        return amount(self.value, self.unit)


@dataclass
class Results:
    figures: list = field(default_factory=list)
    columns: dict = field(default_factory=dict)  # of the peers' table: by title, each contender's figure
    versions: dict = field(default_factory=dict)
    left_out: dict = field(default_factory=dict)  # why, by contender
    tests: dict = field(default_factory=dict)


def amount(value, unit):
    if unit == "x":
        return f"{value:.2f}x"
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f} {unit}"


def ratio(above, below):
    """The median of the rounds' ratios, and its spread."""
    low, median, high = statistics.quantiles(a / b for a, b in zip(above, below, strict=True))
    return median, {"quartiles": [low, high], "rounds": len(above)}
