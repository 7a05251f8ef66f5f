"""The manual's links lead somewhere."""

import re

import pytest
from harness import ROOT

PAGES = sorted(page for pattern in ("*.md", "docs/*.md", "examples/**/*.md") for page in ROOT.glob(pattern))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """As pairs of a file and an anchor, which may be empty."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    broken = [(file, at) for file, at in links(page) if not file.exists() or (at and at not in anchors(file))]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(ROOT.glob("docs/*.md")) - {file for file, _ in links(ROOT / "README.md")} == set()


def test_the_pages_that_public_headers_name_exist():
    named = {name for header in ROOT.glob("include/**/*.h") for name in re.findall(r"docs/\S+\.md", header.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_architecture_page_lists_the_modules_and_what_each_links():
    page = (ROOT / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \|.*\| (.*) \|$", page, re.MULTILINE)
    documented = {name: set(re.findall(r"`(\w+)`", uses)) for name, uses in rows}
    calls = re.findall(r"^ *qfuse_module\((\w+)([^)]*)\)", (ROOT / "src/CMakeLists.txt").read_text(), re.MULTILINE)
    assert documented == {name: set(re.findall(r"qfuse::(\w+)", links)) for name, links in calls}
    assert documented.keys() == {file.parent.name for file in ROOT.glob("src/*/*.cpp")}
