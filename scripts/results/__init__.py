"""All that is worked out from the recorded dies: `python -m scripts.results`."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
DATASETS = [ROOT / "datasets/h200", ROOT / "datasets/h100"]
