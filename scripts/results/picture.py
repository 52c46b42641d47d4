"""Draws docs/dies.png from the recorded H200s."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import fleet
from fleet.analysis.verdicts.calibration import DIFFERENT_MARGIN
from fleet.analysis.verdicts.matchers import SAG
from fleet.analysis.verdicts.templates import templates
from fleet.analysis.verdicts.trials import Cohort, cohort_of, part_distances, without_calibration
from fleet.reports.drawing import STYLE
from scripts.results import DATASETS, ROOT

MOST_SHOWN = 12


def draw_clocks(axes: Axes, cohort: Cohort, twins: np.ndarray, gpc_of_sm: np.ndarray) -> None:
    family = np.flatnonzero(twins[twins.sum(axis=1).argmax(), np.unique(cohort.owner, return_index=True)[1]])
    shown = [cohort.enrolled[die] for die in family[:MOST_SHOWN]]
    clocks = np.concatenate([die.channels["sag"] for die in shown])[:, gpc_of_sm.argsort(kind="stable")]
    image = axes.imshow(
        clocks - clocks.mean(axis=1, keepdims=True), aspect="auto", cmap="RdBu_r", vmin=-20, vmax=20
    )
    ends = np.cumsum([len(die) for die in shown])
    axes.hlines(ends[:-1] - 0.5, -0.5, clocks.shape[1] - 0.5, color="white", linewidth=3)
    axes.set_yticks(ends - 2, [die.gpu_uuid[:10] for die in shown])
    axes.set(xlabel="SM, in order of GPC", title="H200s with one floor plan, each measured three times")
    axes.grid(False)
    axes.figure.colorbar(image, ax=axes, label="clock during a burst, MHz from the mean")


def draw_scores(axes: Axes, cohort: Cohort, twins: np.ndarray) -> None:
    scores = without_calibration(cohort, SAG).scores
    bins = np.geomspace(scores.min(), scores.max(), 45).tolist()
    groups = {"itself": cohort.genuine, "a twin": twins & ~cohort.genuine, "another floor plan": ~twins}
    for name, cells in groups.items():
        share = np.full(cells.sum(), 100 / cells.sum())
        axes.hist(scores[cells], bins, weights=share, alpha=0.7, label=f"{name} ({cells.sum():,})")
    axes.axvspan(1, DIFFERENT_MARGIN, color="grey", alpha=0.2, linewidth=0, label="inconclusive")
    axes.set(xscale="log", xlabel="score, with no calibration", ylabel="% of comparisons")
    axes.set_xticks([0.2, 0.5, 1, 2, 5, 10, 20], ["0.2", "0.5", "1", "2", "5", "10", "20"])
    axes.set_title(f"Each of {len(cohort.enrolled)} H200s against")
    axes.legend(loc="upper left")


found = templates(fleet.open_dataset(DATASETS[0]).arrow("fingerprints", channel=["latency", "sag", "gpc"]))
cohort = cohort_of(found)
floor_plans = part_distances(cohort, SAG)[..., 0]
twins = floor_plans <= SAG.parts[0].tolerance.fixed
matplotlib.rcParams.update(STYLE)
figure = Figure(figsize=(12, 4.2), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=(4, 3))
draw_clocks(
    left,
    cohort,
    twins,
    np.median([each.channels["gpc"][0] for each in found if "gpc" in each.channels], axis=0),
)
draw_scores(right, cohort, twins)
figure.savefig(ROOT / "docs/dies.png", dpi=110)
