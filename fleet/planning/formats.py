"""Which kind of inventory a file is."""

import re
from collections.abc import Iterable
from pathlib import Path

from fleet.errors import InputError
from fleet.planning.ansible.hosts import read_hosts
from fleet.planning.ansible.syntax import GROUP_KEYS, SECTION, read_ini, read_yaml
from fleet.planning.ansible.variable_files import EXPORT_HINT
from fleet.planning.inventory import SECTIONS, read_inventory
from fleet.planning.settings import READERS, Listed
from fleet.planning.targets import SSH_LINE, read_targets
from fleet.planning.values import Value, meaningful_lines, read_file
from fleet.planning.yaml_file import parse_yaml

_YAML_START = re.compile(r"---|%YAML|\{|\[\s*([\"']|$)|- |\S*[^\s:]\s*:(\s|$)")
_INI_VARIABLE = re.compile(r"[^\s=#]+\s+\w+=")


def read_any_format(path: Path) -> Iterable[Listed]:
    if path.is_dir():
        raise InputError("unreadable-file", f"{path} is a folder.", "Name the inventory file in it.")
    text = read_file(path)
    if text.startswith(("#!", "$ANSIBLE_VAULT")):
        raise InputError("unsupported", f"{path} is a program or is encrypted.", EXPORT_HINT)
    lines = meaningful_lines(text, path)
    if not lines:
        return []
    if path.suffix.lower() in (".yaml", ".yml", ".json") or _YAML_START.match(lines[0].text()):
        return _read_yaml(parse_yaml(text, path), path)
    if _is_ini([line.text() for line in lines], path):
        return read_hosts(read_ini(lines), path.parent)
    return read_targets(lines)


def _read_yaml(document: Value, path: Path) -> Iterable[Listed]:
    if isinstance(document.content, list):
        return read_targets(document.content)
    entries = document.entries()
    if entries.keys() & {"plugin", "_meta"}:
        raise InputError("unsupported", f"{path} belongs to a dynamic Ansible inventory.", EXPORT_HINT)
    groups = [body.content for body in entries.values() if isinstance(body.content, dict)]
    if not entries.keys() & SECTIONS and any(
        body.keys() & GROUP_KEYS and not body.keys() & READERS for body in groups
    ):
        return read_hosts(read_yaml(document), path.parent)
    return read_inventory(document)


def _is_ini(lines: list[str], path: Path) -> bool:
    if any(
        SECTION.fullmatch(line) or (_INI_VARIABLE.match(line) and not SSH_LINE.fullmatch(line))
        for line in lines
    ):
        return True
    # Bare names mean the same in both formats, unless Ansible keeps variables beside them.
    has_variables = any((path.parent / folder).is_dir() for folder in ("group_vars", "host_vars"))
    return has_variables and not any(
        SSH_LINE.fullmatch(line) or "=" in line.partition("#")[0] for line in lines
    )
