"""Figures, targets, and the table that sets one against the other."""

import math
import operator
import statistics
from dataclasses import dataclass

_HEADINGS = ["Work", "evflow", "Against", "Ratio", "Target", "Result", "Longest stall"]
_RELATIONS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}


def number(value):
    """Three significant digits, or all of the whole ones."""
    digits = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(digits, 0), 3)}f}"


@dataclass
class Figure:
    value: float
    unit: str
    note: str = ""
    stall: str = ""

    def __str__(self):
        return f"{number(self.value)} {self.unit}" + (f" ({self.note})" if self.note else "")


def latency(samples_s):
    """The median. With fewer than 100 samples, the 99th percentile would be the worst, and is called so."""
    ms = sorted(1000 * each for each in samples_s)
    tail = f"{'p99' if len(ms) >= 100 else 'worst'} {number(ms[math.ceil(0.99 * len(ms)) - 1])}"
    return Figure(statistics.median(ms), "ms", f"{tail}, n={len(ms)}")


@dataclass
class Row:
    work: str
    figure: Figure
    target: tuple[str, float] | None = None  # a relation and a bound: of the ratio if there is a rival, else absolute
    rival: str = ""
    rival_figure: Figure | None = None  # None if the rival was not run

    def cells(self):
        ratio = self.figure.value / self.rival_figure.value if self.rival_figure else None
        against = f"{self.rival}: {self.rival_figure or 'not run'}" if self.rival else ""
        target = result = ""
        if self.target:
            relation, bound = self.target
            target = f"{relation} {bound:g} {'x' if self.rival else self.figure.unit}"
            if (judged := ratio if self.rival else self.figure.value) is not None:
                result = "met" if _RELATIONS[relation](judged, bound) else "**missed**"
        times = "" if ratio is None else f"{number(ratio)} x"
        return [self.work, str(self.figure), against, times, target, result, self.figure.stall]


def line(cells):
    return f"| {' | '.join(cells)} |"


def markdown(rows):
    return "\n".join([line(_HEADINGS), "|---" * len(_HEADINGS) + "|", *(line(row.cells()) for row in rows)])
