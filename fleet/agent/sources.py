"""The agent's own files, and how they are handed to a new interpreter."""

from __future__ import annotations

import functools
import json
import os

# On a node the loader fills this in; on the controller the files are on disk.
FILES: dict[str, str] = {}


def files() -> dict[str, str]:
    if not FILES:
        root = os.path.dirname(__file__)
        found = {}
        for folder, _, names in os.walk(root):
            for path in (os.path.join(folder, name) for name in names if name.endswith((".py", ".cu"))):
                with open(path, encoding="utf-8") as file:
                    found[os.path.relpath(path, root)] = file.read()
        FILES.update(found)
    return FILES


def read(name: str) -> str:
    return files()[name]


def program(marker: str) -> str:
    """The text for `python -c`. It announces itself, since the shell before it may read ahead."""
    return (
        read("loader.py")
        + f"print('\\n' + {marker!r} + '-ready', flush=True)\n"
        + "start(sys.stdin.buffer.readline(), sys.stdin.buffer.readline())\n"
    )


@functools.cache
def packed() -> bytes:
    return json.dumps(files()).encode()


def payload(call: dict) -> bytes:
    """What `program` reads from standard input."""
    return b"%s\n%s\n" % (packed(), json.dumps(call).encode())
