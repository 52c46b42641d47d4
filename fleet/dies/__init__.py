"""The account of dies: who is enrolled, the one judgement of a run, and what it found."""

import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    """Importing this package binds the name `fleet.dies`, which is also the call that lists the dies."""

    def __call__(self, **options: Any) -> Any:
        from fleet.api.dies import dies

        return dies(**options)


sys.modules[__name__].__class__ = _Callable
