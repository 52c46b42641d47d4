"""The account of dies: who is enrolled, the one judgement of a run, and what it found."""
