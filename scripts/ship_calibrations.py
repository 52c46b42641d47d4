"""Rewrites the shipped calibrations from datasets/h200.

Thresholds that are already shipped stay frozen, and only their error rates are brought up to date.
"""

import subprocess
import sys
from pathlib import Path

import fleet
from fleet.analysis.verdicts import shipped
from fleet.analysis.verdicts.calibration import calibration_for
from fleet.analysis.verdicts.templates import templates
from fleet.analysis.verdicts.verification import calibrate, cohorts, matchers_of

HEADER = '''"""The H200 calibrations. scripts/ship_calibrations.py writes this file from datasets/h200."""

from fleet.analysis.verdicts.calibration import Calibration, Evidence, Rate, Thresholds

'''

rows = fleet.open_dataset(Path(__file__).parents[1] / "datasets/h200").read("fingerprints")
calibrations = tuple(
    calibrate(cohort, matcher, calibration_for(cohort.enrolled[0], matcher, shipped.SHIPPED))
    for _, cohort in cohorts(templates(rows))
    for matcher in matchers_of(cohort)
)
Path(shipped.__file__).write_text(f"{HEADER}SHIPPED: tuple[Calibration, ...] = {calibrations!r}\n")
subprocess.run([sys.executable, "-m", "ruff", "format", shipped.__file__], check=True)
