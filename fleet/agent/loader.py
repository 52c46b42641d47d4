"""The `python -c` program: imports the agent from standard input, so that nothing is written on the node."""

from __future__ import annotations

import sys

# A json.py or cupy/ in the login folder must not shadow the real one.
sys.path[:] = filter(None, sys.path)

import json
import zlib
from binascii import a2b_base64
from collections.abc import Iterator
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


def install(files: bytes) -> None:
    if not FILES:
        sys.meta_path.insert(0, Finder())
    FILES.update(json.loads(files))
    import_module(PACKAGE + ".sources").FILES.update(FILES)


def start(files: bytes, call: bytes) -> None:
    install(files)
    import_module(PACKAGE + ".main").serve(json.loads(call))


def next_call(lines: Iterator[bytes]) -> dict | None:
    """Takes in the files that come before the call. None once the controller has left."""
    for line in lines:
        if not line.endswith(b"\n"):
            break
        if line.startswith(b"#{"):
            return json.loads(line[1:])
        if line.startswith(b"#"):
            install(zlib.decompress(a2b_base64(line[1:])))
    return None


def attend(marker: str) -> None:
    print(f"\n{marker}-ready", flush=True)
    with open(0, "rb", closefd=False) as lines:
        if call := next_call(lines):
            import_module(PACKAGE + ".main").serve(call, lambda: next_call(lines))
