"""Hosts from Ansible's variables, in Ansible's order of precedence."""

from collections.abc import Iterator
from pathlib import Path

from fleet.errors import InputError
from fleet.planning.ansible.tree import Tree, Variables
from fleet.planning.ansible.variable_files import VariableFiles
from fleet.planning.endpoints import Settings, split_endpoint
from fleet.planning.settings import READERS, Listed, make_host, refuse_blanket_ownership
from fleet.planning.ssh_command import read_ssh_arguments, split_words
from fleet.planning.values import Value, quoted
from fleet.planning.yaml_file import parse_yaml
from fleet.records import Host

# Where a setting has several spellings, the last one that is set wins.
_SPELLINGS = {
    "via": ("ansible_connection",),
    "address": ("ansible_host", "ansible_ssh_host"),
    "port": ("ansible_port", "ansible_ssh_port"),
    "user": ("ansible_user", "ansible_ssh_user"),
    "identity_file": ("ansible_private_key_file", "ansible_ssh_private_key_file"),
    "python": ("ansible_python_interpreter",),
}
_CONNECTIONS = {"ssh": "ssh", "smart": "ssh", "paramiko": "ssh", "paramiko_ssh": "ssh", "local": "local"}


def read_hosts(tree: Tree, folder: Path) -> Iterator[Listed]:
    ranks = tree.ranks()
    group_files, host_files = VariableFiles(folder / "group_vars"), VariableFiles(folder / "host_vars")
    for variables in (
        tree.groups["all"].variables,
        tree.groups["ungrouped"].variables,
        group_files.of("all"),
    ):
        refuse_blanket_ownership(variables.get("fleet_owned"))
    for name, member in tree.hosts.items():
        order = ["all", *sorted(tree.groups_of(member), key=ranks.__getitem__)]
        groups = tuple(group for group in order if group not in ("all", "ungrouped"))
        place = Value(name, member.place.where)
        try:
            layers = [tree.groups[group].variables for group in order]
            layers += [*map(group_files.of, order), member.variables, host_files.of(name)]
            settings = _settings(place, {key: value for layer in layers for key, value in layer.items()})
            settings["groups"] = Value([Value(group, place.where) for group in groups], place.where)
            yield make_host(place, settings)
        except InputError as problem:
            yield Listed(Host(name, groups=groups), place, problem)


def _settings(name: Value, variables: Variables) -> Settings:
    variables = {key: value for key, value in variables.items() if value.content is not None}
    for key, value in variables.items():
        if key != key.lower() and any(key.lower() in spellings for spellings in _SPELLINGS.values()):
            raise value.error("unknown-key", f"Ansible would ignore {key}.", f"Did you mean {key.lower()!r}?")
    settings: Settings = {}
    for key in READERS:
        if given := [
            spelling for spelling in (*_SPELLINGS.get(key, ()), f"fleet_{key}") if spelling in variables
        ]:
            settings[key] = _translate(given[-1], _literal(given[-1], variables[given[-1]], key))
    if "address" not in settings and "@" in name.text():
        settings = split_endpoint(name) | settings
    if "fleet_jump" in variables or ("via" in settings and settings["via"].content != "ssh"):
        return settings
    # ssh keeps the first value it is given, and Ansible passes these in the opposite order.
    stated = {key: value for key, value in settings.items() if f"fleet_{key}" in variables}
    extra, common, first = (
        _ssh_arguments(f"ansible_ssh_{kind}", variables) for kind in ("extra_args", "common_args", "args")
    )
    return extra | common | settings | first | stated


def _literal(variable: str, value: Value, key: str) -> Value:
    """Templates are programs, and fleet runs nothing that it finds in an Ansible variable."""
    text = value.content if isinstance(value.content, str) else ""
    encrypted = value.tag in ("!vault", "!vault-encrypted") or text.startswith("$ANSIBLE_VAULT")
    templated = value.tag != "!unsafe" and ("{{" in text or "{%" in text)
    if encrypted or templated:
        raise value.error(
            "unsupported",
            f"{variable} is {'encrypted' if encrypted else 'a template'}, which fleet cannot evaluate.",
            f"Write the plain value as fleet_{key}, which Ansible ignores.",
        )
    if isinstance(value.content, dict):
        for item in value.content.values():
            _literal(variable, item, key)
    return value


def _translate(variable: str, value: Value) -> Value:
    if variable == "ansible_connection":
        connection = value.text().removeprefix("ansible.builtin.").removeprefix("ansible.legacy.")
        if connection not in _CONNECTIONS:
            message = f"fleet has no {quoted(connection)} connection, only ssh and local."
            raise value.error("unsupported", message, "Leave this host out with --limit.")
        return Value(_CONNECTIONS[connection], value.where)
    if variable == "ansible_python_interpreter":
        discovered = value.text() in ("auto", "auto_silent", "auto_legacy", "auto_legacy_silent")
        return Value(None if discovered else value.text().removeprefix("/usr/bin/env "), value.where)
    if variable == "fleet_reboot" and isinstance(value.content, str):
        return parse_yaml(value.content, f"{value.where}, in fleet_reboot")
    return value


def _ssh_arguments(variable: str, variables: Variables) -> Settings:
    if variable not in variables or not variables[variable].content:
        return {}
    value = _literal(variable, variables[variable], "jump")
    return read_ssh_arguments(split_words(value), value)
