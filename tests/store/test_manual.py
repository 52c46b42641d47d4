import re

import pyarrow as pa
import pytest

from fleet.store.schemas import FORMAT_VERSION, TABLES
from fleet.store.views import VIEWS
from tests.rig.command import ROOT

PAGE = (ROOT / "docs/dataset.md").read_text()


def type_name(kind):
    if pa.types.is_list(kind):
        return f"list of {type_name(kind.value_type)}"
    return re.match(r"\w+", str(kind))[0]


@pytest.mark.parametrize("name", TABLES)
def test_the_reference_has_every_column_and_no_other(name):
    table = TABLES[name]
    headings = ["Every table", f"`{name}`"] + ["Every measurement table"] * (
        "config_sha256" in table.schema.names
    )
    documented = {
        column: kind
        for section in PAGE.split("\n### ")[1:]
        if any(heading in section.splitlines()[0] for heading in headings)
        for columns, kind in re.findall(r"^\| (`.*?) \| (.*?) \|", section, re.M)
        for column in re.findall(r"`(\w+)`", columns)
    }
    assert documented == {field.name: type_name(field.type) for field in table.schema}


def test_the_page_has_every_view_and_the_version():
    assert [view for view in VIEWS if f"| `{view}` |" not in PAGE] == []
    assert f"`fleet.format_version`, now {FORMAT_VERSION}." in PAGE
