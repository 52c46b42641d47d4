"""How a result shows itself at a prompt and in a notebook. Nothing heavy loads until it is shown."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.files import write_whole
from fleet.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fleet.reports.document import Report

_LONGEST_HEADLINE = 160


class Displayed:
    """A base for results that have a page: define `report`."""

    def __init_subclass__(cls) -> None:
        # @dataclass writes a repr of every field, unless the class has one of its own.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def report(self) -> "Report":
        raise NotImplementedError

    def figures(self) -> dict[str, "Figure"]:
        """The page's charts as matplotlib figures, by title. Where titles repeat, the section's leads."""
        from fleet.reports.document import Chart
        from fleet.reports.drawing import figure

        sections = self.report().sections
        charts = [
            (each, block) for each in sections for block in each.page_blocks() if isinstance(block, Chart)
        ]
        uses = Counter(chart.title for _, chart in charts)
        figures: dict[str, Figure] = {}
        for section, chart in charts:
            name = chart.title if uses[chart.title] == 1 else f"{section.title}: {chart.title}"
            figures[f"{name} ({len(figures) + 1})" if name in figures else name] = figure(chart)
        return figures

    def save(self, path: str | Path) -> None:
        """Write the page to a file, as `--html` does."""
        from fleet.reports.page import page

        write_whole(path, page(self.report()))

    def _repr_html_(self) -> str:
        from fleet.reports.page import page

        return page(self.report(), embedded=True)

    def __repr__(self) -> str:
        report = self.report()
        findings = report.findings
        leading = report.headline or next(iter(findings), None)
        first = leading.text if leading else report.reason or ""
        if len(first) > _LONGEST_HEADLINE:
            first = first[:_LONGEST_HEADLINE].rpartition(" ")[0] + " ..."
        more = f" ({len(findings):,} findings)" if len(findings) > 1 else ""
        return printable(f"<{report.title}{': ' if first else ''}{first}{more}>")
