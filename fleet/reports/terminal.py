"""A report as terminal text."""

from collections.abc import Iterator

from rich import box, table
from rich.console import Console, RenderableType
from rich.text import Text

from fleet.reports.document import Command, Note, Report, Table, by_topic
from fleet.text import printable

MOST_ROWS = 20
MOST_FINDINGS = 10
_STYLES = {"alert": "bold red", "warning": "bold yellow", "info": "bold"}
_ROW_STYLES: dict[str | None, str] = {"alert": "red", "warning": "yellow"}


def print_report(report: Report, most_rows: int = MOST_ROWS) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        # A log or a pipe has no edge, and whole lines can be searched.
        console.width = 10_000
    for part in _parts(report, most_rows):
        console.print(part, soft_wrap=isinstance(part, Text) and (part.no_wrap or not console.is_terminal))


def _parts(report: Report, most_rows: int) -> Iterator[RenderableType]:
    if report.headline:
        yield _text(report.headline.text, _STYLES[report.headline.level])
    yield _text(report.title, "bold underline")
    if report.reason:
        yield _text(report.reason)
    for topic, findings in by_topic(report.findings).items():
        for finding in findings[:MOST_FINDINGS]:
            yield Text.assemble(_text(f"{topic.upper()}: ", _STYLES[finding.level]), _text(finding.text))
        if len(findings) > MOST_FINDINGS:
            yield _more(len(findings) - MOST_FINDINGS)
    for section in report.sections:
        shown = [block for block in section.blocks if isinstance(block, Note | Command | Table)]
        if shown:
            yield Text.assemble("\n", _text(section.title, "bold"))
        for index, block in enumerate(shown):
            if isinstance(block, Note):
                yield _text(block.text)
            elif isinstance(block, Command):
                yield Text(f"  {printable(block.text)}", no_wrap=True)
            else:
                yield from [*([Text()] if index else []), *_table(block, most_rows)]


def _table(block: Table, most_rows: int) -> Iterator[RenderableType]:
    if block.title:
        yield _text(block.title, "italic")
    grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    for name, numeric in zip(block.columns, block.numeric(), strict=True):
        grid.add_column(_text(name), justify="right" if numeric else "left", overflow="fold")
    for at, row in enumerate(block.cells(most_rows)):
        grid.add_row(*map(Text, row), style=_ROW_STYLES.get(block.level(at)))
    yield grid
    if len(block.rows) > most_rows:
        yield _more(len(block.rows) - most_rows)


def _more(count: int) -> Text:
    return _text(f"... and {count:,} more; --json has them all.", "dim")


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
