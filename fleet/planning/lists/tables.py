"""Hosts from the rows of a table. A cell is data: it never gives a command to run."""

import re
from collections.abc import Iterator

from fleet.planning.endpoints import Settings
from fleet.planning.lists.columns import settle_columns
from fleet.planning.lists.sheets import Row, Table
from fleet.planning.ranges import expand_beside
from fleet.planning.settings import Listed
from fleet.planning.targets import Target, name_hosts, once_each, read_line
from fleet.planning.values import Value, quoted

_FORMULA_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_RULE = re.compile(r"[-:=+ ]*")
_TOTAL = re.compile(r"(grand |sub)?totals?\b(?![.-]).*", re.IGNORECASE)
_EMPTY = {"", "-", "n/a", "null", "<none>"}
# These list containers, whose names mean nothing to ssh.
_OTHER_ROUTES = {
    "RESTARTS": "Use the output of `kubectl get pods -o json`.",
    "CONTAINER": "List the containers in a YAML inventory, with `via: docker`.",
}


def read_table(table: Table) -> list[Listed]:
    heading = Value(None, table.heading.where)
    for word in _OTHER_ROUTES.keys() & table.heading.cells:
        raise heading.error("unsupported", "this table lists containers, not SSH hosts.", _OTHER_ROUTES[word])
    columns = settle_columns(table.heading.cells, table.columns, heading)
    targets = (
        target
        for row in table.rows
        if (cells := _cells(row, table.heading, columns))
        for target in _read_row(cells, "address" in columns, Value(None, row.where))
    )
    # sinfo repeats a node for each partition, and an asset list for each GPU.
    return name_hosts(once_each(targets, may_repeat=lambda _: True))


def _cells(row: Row, heading: Row, columns: dict[str, int]) -> Settings:
    """What the row gives. Nothing for a comment, a rule, a total, or the headings again."""
    first = next(filter(None, row.cells), "")
    is_comment = (
        row.cells[0].startswith("#") and not _FORMULA_ERROR.fullmatch(first) and heading.cells[0] != "#"
    )
    is_total = _TOTAL.fullmatch(first) and not any(re.search(r"\w\.\w+\.\w", cell) for cell in row.cells)
    if is_comment or is_total or row.cells == heading.cells or _RULE.fullmatch("".join(row.cells)):
        return {}
    if any(row.cells[len(heading.cells) :]):
        raise Value(None, row.where).error(
            "bad-syntax",
            "this row has more cells than there are headings.",
            "Quote a cell that holds a comma.",
        )
    texts = {key: row.cells[column] for key, column in columns.items() if column < len(row.cells)}
    for key, text in texts.items():
        if _FORMULA_ERROR.fullmatch(text):
            raise Value(text, row.where).expected(f"the {key}", "Mend the formula in that cell.")
    return {key: Value(text, row.where) for key, text in texts.items() if text.lower() not in _EMPTY}


def _read_row(cells: Settings, has_addresses: bool, place: Value) -> Iterator[Target]:
    name = cells.pop("name", None)
    address = cells.pop("address", None) if has_addresses else name
    if address is None:
        whose = quoted(name.raw()) if name else "this row"
        raise place.error("bad-value", f"{whose} has no address.", "Fill it in, or remove the row.")
    if re.fullmatch(r"[\d,]+|\d+[.,]\d+(E\+\d+)?", address.raw()):
        hint = "If a spreadsheet made a number of it, format the column as text and enter it again."
        raise address.expected("a host name or IP address", hint)
    if "port" in cells:
        cells["port"] = Value(_plain_number(cells["port"].raw()), place.where)
    targets = list(read_line(address))
    names = expand_beside([address.raw()] * len(targets), name) if name and has_addresses else []
    for index, target in enumerate(targets):
        for key in cells.keys() & target.settings.keys():
            if cells[key].content != target.settings[key].content:
                raise place.error("duplicate", f"the {key} differs from the one in the address.")
        yield Target(names[index].text() if names else target.name, target.settings | cells, place)


def _plain_number(text: str) -> str:
    """No port has a fraction, so 22,104 and 22.104 are thousands. 22.000 stays, to be refused."""
    return re.sub(
        r"^(\d\d?)(?:[.,](?!000)|['\N{RIGHT SINGLE QUOTATION MARK}\s])(\d{3})$",
        r"\1\2",
        re.sub(r"[.,]00?$", "", text),
    )
