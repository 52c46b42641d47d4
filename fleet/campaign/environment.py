"""This process's environment variables, changed as a whole."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


def _adopt(variables: Mapping[str, str]) -> None:
    """Make the environment equal to `variables`, touching only what differs."""
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in variables.items() if os.environ.get(name) != value})


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Run under exactly these variables, then undo every change, also those made meanwhile."""
    before = dict(os.environ)
    _adopt(variables)
    try:
        yield
    finally:
        _adopt(before)
