"""Restarts: with consent, at most once, and with proof."""
