"""Every code block in the docs is run, and every link leads somewhere."""

import re

import pytest

from tests.support.installation import ROOT
from tests.support.pages import Reader, blocks

PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")])]
NEEDS_DOCKER = ROOT / "docs/compose.md"
LONG = ("commands.md", "deploying.md", "sandbox.md", "testing.md")
"""Each starts a cluster, for what other tests show too."""


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def marked(page):
    is_long = page.is_relative_to(ROOT / "examples") or page.name in LONG
    return pytest.param(page, marks=[pytest.mark.long] * is_long)


@each([marked(page) for page in PAGES if blocks(page) and page != NEEDS_DOCKER])
def test_a_pages_code_runs_and_gives_what_it_shows(page, tmp_path):
    with Reader(tmp_path) as reader:
        reader.follow(page)


@each(PAGES)
def test_each_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
