"""`fleet compare`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

import fleet
from fleet.cli import options
from fleet.cli.output import Exit, print_json
from fleet.locations import DEFAULT_DATASET
from fleet.text import printable, to_json

if TYPE_CHECKING:
    from fleet.api.configuration import Comparison

commands = typer.Typer()


@commands.command()
def compare(
    a: Annotated[str, Argument(metavar="A", help="HOST, HOST@RUN, RUN, latest, or an envelope.json.")],
    b: Annotated[str, Argument(metavar="B", help="As A, and not necessarily of the same kind.")],
    dataset: options.Dataset = DEFAULT_DATASET,
    json: options.Json = False,
) -> None:
    """Show the fields in which two configurations differ. Exits 1 if any do."""
    result = fleet.compare(a, b, dataset=dataset)
    if json:
        print_json(result)
    else:
        for line in _lines(result, a, b):
            print(printable(line))
    raise typer.Exit(Exit.DONE if result.same else Exit.NEGATIVE)


def _lines(result: "Comparison", a: str, b: str) -> Iterator[str]:
    folded = defaultdict(list)
    for pair in result.pairs:
        changes = (
            f"  {each.field}: {to_json(each.before)} -> {to_json(each.after)}" for each in pair.differences
        )
        folded[tuple(changes)].append(f"{pair.a} and {pair.b}")
    for lines, names in folded.items():
        others = f" (and {len(names) - 1:,} more like them)" if len(names) > 1 else ""
        yield f"{names[0]}{others} {'differ:' if lines else 'have the same configuration.'}"
        yield from lines
    for side, hosts in ((a, result.only_in_a), (b, result.only_in_b)):
        if hosts:
            yield f"Only in {side}: {', '.join(hosts)}"
    yield from result.notes
