"""Same die, different die, or cannot tell: at a known error rate."""
