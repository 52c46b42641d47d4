"""Runs on the node. It travels over the connection, so it needs only Python 3.9 and relative imports."""
