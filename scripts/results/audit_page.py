"""Takes docs/audit.png: the audit page after the demo's story. Needs chromium on PATH."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import fleet
from scripts.results import ROOT
from tests.rig.browser import QUIET

with tempfile.TemporaryDirectory() as folder:
    page = Path(folder, "audit.html")
    fleet.demo().audit.save(page)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        tab = browser.new_page(viewport={"width": 1200, "height": 900})
        tab.goto(page.as_uri())
        tab.screenshot(path=ROOT / "docs/audit.png")
