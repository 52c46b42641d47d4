import sys

from scripts.reference import errors, pages, schema

for path, text in pages().items():
    path.write_text(text)
sys.exit("\n".join([*errors.gaps(), *schema.gaps()]) or None)
