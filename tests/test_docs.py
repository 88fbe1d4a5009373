import re
import runpy
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def test_settings_page_is_current():
    assert runpy.run_path(DOCS / "make_settings.py")["page"]() == (DOCS / "settings.md").read_text()


def test_links_lead_somewhere():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
