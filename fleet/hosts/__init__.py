"""Checking hosts, and equipping them."""
