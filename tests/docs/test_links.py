"""Every link in the docs leads somewhere, and so does every page that the code names."""

import re

from tests.support.shared import ROOT

UNDER_DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *UNDER_DOCS]


def links_in(page):
    """The file and the anchor of each link within the repository."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_in(page):
    """GitHub makes an anchor from a heading's words, in lower case and joined by dashes."""
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading_that_exist():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links_in(page)
        if not file.exists() or (anchor and anchor not in anchors_in(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(UNDER_DOCS) - {file for file, _ in links_in(ROOT / "README.md")} == set()


def test_every_page_that_the_code_names_exists():
    patterns = ("benchmarks/**/*.py", "fleetkeeper/**/*.py", "infra/**/*.py", "examples/**/*.yaml")
    texts = [file.read_text(encoding="utf-8") for pattern in patterns for file in ROOT.glob(pattern)]
    named = re.findall(r"\bdocs/[\w-]+\.md", " ".join(texts))
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []
