"""Every link in the manual, and every mention of one of its pages in another file, leads somewhere."""

import re
from pathlib import Path

from harness.process import ROOT, run

CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
LOCAL_LINK = re.compile(r"\]\((?!https?:)([^)]+)\)")
MENTION = r"docs/[a-z]+\.md(#[a-z0-9-]+)?"


def git(*arguments):
    return run("git", "-C", ROOT, *arguments).splitlines()


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, start):
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    return target.exists() and (not anchor or anchor in anchors(target))


def test_the_links_of_each_page():
    pages = [ROOT / name for name in git("ls-files", "*.md")]
    links = [(link, page) for page in pages for link in LOCAL_LINK.findall(prose(page))]
    assert links
    assert [(link, page.name) for link, page in links if not leads_somewhere(link, page)] == []


def test_the_pages_that_other_files_name():
    mentions = [line.split(":") for line in git("grep", "--only-matching", "--extended-regexp", MENTION)]
    assert mentions
    assert [(file, link) for file, link in mentions if not leads_somewhere(link, ROOT / "README.md")] == []


def test_the_readme_lists_every_page():
    contents = (ROOT / "README.md").read_text().split("## The manual\n")[1]
    listed = {Path(link).name for link in LOCAL_LINK.findall(contents)}
    assert {page.name for page in (ROOT / "docs").glob("*.md")} <= listed
