"""The manual's pages that are made from the code. `python -m scripts.reference` writes them."""

from pathlib import Path

ROOT = Path(__file__).parents[2]


def pages() -> dict[Path, str]:
    from scripts.reference import commands, errors, schema

    note = "<!-- Made by `python -m scripts.reference`. -->"
    made = {"commands": commands.page, "errors": errors.page, "schema": schema.page}
    return {
        ROOT / f"docs/{name}.md": "\n".join([note, *lines()]).rstrip() + "\n" for name, lines in made.items()
    }
