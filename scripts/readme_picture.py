"""Draws docs/dies.png from two charts of the reports on datasets/h200."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

import fleet
from fleet.reports.document import Distributions, HeatMap
from fleet.reports.drawing import DRAW, STYLE

ROOT = Path(__file__).parents[1]


def charts(kind: str, shape: type, **filters: str) -> list:
    """Charts are made only along with a page."""
    report = fleet.report(
        kind, dataset=ROOT / "datasets/h200", protocol="tuned-1", html="/dev/null", **filters
    )
    return [block for section in report.sections for block in section.blocks if isinstance(block, shape)]


matplotlib.rcParams.update(STYLE)
figure = Figure(figsize=(12, 4.2), layout="constrained")
shown = charts("pooled", HeatMap, channel="sag")[-1], charts("verification", Distributions)[0]
titles = (
    "Each SM's clock during a burst of work, in MHz, on real H200s",
    "Dies against themselves and against others",
)
for axes, chart, title in zip(figure.subplots(1, 2, width_ratios=(3, 2)), shown, titles, strict=True):
    DRAW[type(chart)](axes, chart)
    axes.set_title(title)
figure.savefig(ROOT / "docs/dies.png", dpi=110)
