"""The `python -c` program: imports the agent from standard input, so that nothing is written on the node."""

from __future__ import annotations

import sys

# A json.py or cupy/ in the login folder must not shadow the real one.
sys.path[:] = filter(None, sys.path)

import json
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader

PACKAGE = "fleet_agent"
FILES: dict[str, str] = {}


class CarriedFile(SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        return FILES[path].encode()

    def path_stats(self, path: str) -> dict:
        raise OSError("not on disk, so no bytecode is cached")


class Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, *parts = name.split(".")
        for file in ("/".join([*parts, "__init__.py"]), "/".join(parts) + ".py"):
            if package == PACKAGE and file in FILES:
                return ModuleSpec(name, CarriedFile(name, file), is_package=file.endswith("__init__.py"))
        return None


def start(files: bytes, call: bytes) -> None:
    FILES.update(json.loads(files))
    sys.meta_path.insert(0, Finder())
    import_module(PACKAGE + ".sources").FILES.update(FILES)
    import_module(PACKAGE + ".main").serve(json.loads(call))
