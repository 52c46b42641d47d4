import re
import shlex
import subprocess
import sys

import pyarrow as pa
import pytest

import fleet as library
from fleet.store.schemas import FORMAT_VERSION, TABLES
from fleet.store.views import VIEWS
from tests.rig.command import ROOT, fleet
from tests.rig.published import active_document, save

PAGE = (ROOT / "docs/dataset.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


@pytest.fixture
def folder(tmp_path):
    for chip in (1, 2):
        save(tmp_path / f"data/a40_8chip/puf8_{chip}_r0.json", active_document(chip))
        save(tmp_path / f"data/a40_reboot/reb_{chip}_t3_r0.json", active_document(chip, visit=1))
    library.import_published(tmp_path / "data/a40_8chip", dataset=tmp_path / "fleet-data")
    return tmp_path


def test_the_python_examples_run(folder):
    printed = subprocess.check_output([sys.executable, "-c", "\n".join(examples("python"))], cwd=folder)
    assert printed.decode().splitlines() == ["2 GPUs"] * 4


def test_the_commands_run(folder):
    for line in "".join(examples("sh")).splitlines():
        fleet(*shlex.split(line)[1:], cwd=folder)
    assert (folder / "latest.parquet").exists()
    assert len(library.open_dataset(folder / "public").read("fingerprints")) == 24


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
