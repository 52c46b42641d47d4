"""Lists of hosts that were written for other programs, or by them."""
