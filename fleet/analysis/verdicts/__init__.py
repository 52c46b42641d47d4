"""Same die, different die, or cannot tell: at a known error rate."""

from fleet.analysis.verdicts.decision import Verdict, judge

__all__ = ["Verdict", "judge"]
