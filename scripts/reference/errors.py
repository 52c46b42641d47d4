"""The page of errors: errors.toml gives the words, and the source decides which codes there are."""

import ast
import functools
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from scripts.reference import ROOT

WORDS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
# Beside the exception classes, these take a code as their first argument.
_MAKERS = {"error", "fault", "cls", "Problem"}


def page() -> Iterator[str]:
    yield WORDS["introduction"].strip()
    for symptom, entries in WORDS["symptoms"].items():
        yield f"\n## {symptom}\n"
        for codes, meaning in entries.items():
            if present := [f"`{code}`" for code in codes.split() if _is_in_source(code)]:
                yield f"- {', '.join(present)}: {meaning}"


def gaps() -> list[str]:
    described = [
        code for entries in WORDS["symptoms"].values() for codes in entries for code in codes.split()
    ]
    return [
        *(f"errors.toml lacks the code {code}." for code in sorted(_raised() - {*described})),
        *(
            f"errors.toml has {code}, which the source lacks."
            for code in described
            if not _is_in_source(code)
        ),
        *(f"errors.toml has {code} twice." for code in sorted({*described}) if described.count(code) > 1),
    ]


def _is_in_source(code: str) -> bool:
    """Whole, as the start of f"unknown-{what}", or in a message's square brackets."""
    return bool({code, code.partition("-")[0] + "-"} & _strings()) or any(
        f"[{code}]" in each for each in _strings()
    )


@functools.cache
def _nodes() -> list[ast.AST]:
    return [node for path in (ROOT / "fleet").rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]


@functools.cache
def _strings() -> set[str]:
    return {node.value for node in _nodes() if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _raised() -> set[str]:
    classes = {node.name: {*map(_name, node.bases)} for node in _nodes() if isinstance(node, ast.ClassDef)}
    errors = {"Exception"}
    while more := {name for name, bases in classes.items() if bases & errors} - errors:
        errors |= more
    return {
        part.value
        for node in _nodes()
        if isinstance(node, ast.Call) and len(node.args) > 1 and _name(node.func) in errors | _MAKERS
        for first in node.args[:1]
        for part in ([first.body, first.orelse] if isinstance(first, ast.IfExp) else [first])
        if isinstance(part, ast.Constant) and re.fullmatch(r"[a-z]+(-[a-z]+)*", str(part.value))
    }


def _name(node: ast.expr) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")
