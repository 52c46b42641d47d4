"""Ansible's two inventory syntaxes, INI and YAML."""

import re

from fleet.planning.ansible.tree import Tree, Variables
from fleet.planning.settings import read_name
from fleet.planning.ssh_command import split_words
from fleet.planning.values import Value, quoted

SECTION = re.compile(r"\[([^:\]\s\"{]+)(?::(\w+))?\]\s*(?:[#;].*)?")
GROUP_KEYS = ("hosts", "children", "vars")


def read_ini(lines: list[Value]) -> Tree:
    tree = Tree(lines[0])
    group, kind = "ungrouped", "hosts"
    declared, referred = {"all", "ungrouped"}, []
    entries: dict[tuple[str, str], Value] = {}
    for line in lines:
        if section := SECTION.fullmatch(line.raw()):
            name = Value(section[1], line.where)
            group, kind = read_name(name), Value(section[2] or "hosts", line.where).choice(GROUP_KEYS)
            tree.add_group(name)
            referred.append(name)
            if kind != "vars":
                declared.add(group)
        elif kind == "vars":
            tree.groups[group].variables |= _assignment(line.raw(), line)
        elif kind == "children":
            child, *others = split_words(line)
            if others:
                raise line.expected("one group name")
            referred.append(Value(child, line.where))
            tree.add_child(referred[-1], group)
        else:
            pattern, *words = split_words(line)
            if pattern.startswith("[") and "]" not in pattern:
                raise line.expected("a [group] with no spaces in it")
            if (first := entries.setdefault((group, pattern), line)) is not line:
                message = (
                    f"the host {quoted(pattern)} appears twice in [{group}]; the first is at {first.where}."
                )
                raise line.error("duplicate", message, "Remove one, or give each its own name.")
            variables = {key: value for word in words for key, value in _assignment(word, line).items()}
            tree.add_hosts(Value(pattern, line.where), group, variables)
    for name in referred:
        if read_name(name) not in declared:
            raise name.error(
                "bad-value", f"the group {quoted(name.text())} has no section of hosts or children."
            )
    return tree


def _assignment(text: str, line: Value) -> Variables:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        # The text is left out: it may be half of a password.
        raise line.error("bad-syntax", "expected key=value.", "Quote a value that holds spaces.")
    # Ansible reads a value as a Python literal if it is one, and a literal may be followed by a comment.
    if literal := re.fullmatch(
        r"""(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|(\d+|True|False))\s*(?:#.*)?""", value
    ):
        value = re.sub(r"""\\(['"\\])""", r"\1", literal[literal.lastindex or 0])
    elif not re.search("['\"]", value):
        value = re.split(r"\s#", value)[0].strip()
    return {key: Value(value or None, line.where)}


def read_yaml(document: Value) -> Tree:
    tree = Tree(document)
    for name, body in document.entries().items():
        _read_group(tree, Value(name, body.where), body)
    return tree


def _read_group(tree: Tree, name: Value, body: Value) -> None:
    group = tree.add_group(name)
    for key, section in body.entries(GROUP_KEYS).items():
        single = isinstance(section.content, str)
        entries = {section.text(): Value(None, section.where)} if single else section.entries()
        if key == "vars":
            group.variables |= entries
            continue
        for entry, value in entries.items():
            label = Value(entry, value.where)
            if key == "hosts":
                tree.add_hosts(label, read_name(name), value.entries())
            else:
                tree.add_child(label, read_name(name))
                _read_group(tree, label, value)
