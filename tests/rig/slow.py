"""Which tests are slow: those marked so, and those that start a server or a process.

A test starts one if it, one of its fixtures, or a helper that they call names something in STARTERS.
"""

import functools
import inspect
from types import CodeType

STARTERS = {"subprocess", "playwright", "nbclient", "tests.rig.command", "tests.rig.gpus"}


def is_slow(item):
    fixtures = [found.func for chain in item._fixtureinfo.name2fixturedefs.values() for found in chain]
    return any(map(_starts_something, [item.function, *fixtures]))


@functools.cache
def _starts_something(test):
    seen, waiting = set(), [test]
    while waiting:
        thing = waiting.pop()
        home = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None) or ""
        if home in STARTERS or home.partition(".")[0] in STARTERS:
            return True
        if home.startswith("tests.") and id(thing) not in seen:
            seen.add(id(thing))
            waiting += _used_by(thing)
    return False


def _used_by(thing):
    if inspect.isclass(thing):
        return [member for member in vars(thing).values() if inspect.isfunction(member)]
    if not inspect.isfunction(function := inspect.unwrap(thing)):
        return []
    if hypothesis := getattr(thing, "hypothesis", None):
        function = hypothesis.inner_test
    named = [function.__globals__.get(name) for name in _names(function.__code__)]
    return [
        each for each in named if inspect.isfunction(each) or inspect.isclass(each) or inspect.ismodule(each)
    ]


def _names(code):
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return {*code.co_names, *(name for each in inner for name in _names(each))}
