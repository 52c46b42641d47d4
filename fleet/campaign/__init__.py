"""Runs plans: dispatch by Ray, retries, restarts, resume and schedules. Emits events and prints nothing."""

DEFAULT_FANOUT = 64
