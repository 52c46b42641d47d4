"""Timed and repeated runs: what is saved, when it is due, and what it may restart."""
