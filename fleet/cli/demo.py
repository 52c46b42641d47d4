"""fleet demo"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import fleet
from fleet.cli import options
from fleet.cli.output import print_json
from fleet.cli.progress import live_progress
from fleet.text import printable

commands = typer.Typer()

STAGED = "Then the demo swapped one die under its old UUID, passed another off as two GPUs, and ran again."


@commands.command()
def demo(
    dataset: Annotated[str | None, typer.Option(metavar="DIR", help="Keep the replayed rows here.")] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the whole report as a page.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Replay recorded H200s through a whole campaign. Needs no GPU and no network."""
    from fleet.reports.terminal import print_report

    with live_progress(dataset or "") as progress:
        shown = fleet.demo(dataset=dataset, html=html, on_event=progress)
    if json:
        reports = {kind: getattr(shown, kind).to_dict() for kind in ("pooled", "temporal", "census")}
        print_json({"replayed": True, "run_ids": shown.run_ids, **reports})
        return
    print_report(shown.pooled)
    print(f"\n{STAGED}\n")
    found = [
        each for report in (shown.temporal, shown.census) for each in report.findings if each.level == "alert"
    ]
    print_report(replace(shown.census, title="What the second campaign found", findings=found))
    if html:
        print(printable(f"\nWrote {html}"))
    print("\nThat was a replay. On a machine with GPUs: fleet run active, then fleet report pooled.")
