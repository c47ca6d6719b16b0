"""Lists the public items of tierlog-storage, a line each, from the pages of `cargo doc --all-features`.

    library_interface.py DOC_DIRECTORY              prints the list, for tests/released/
    library_interface.py DOC_DIRECTORY LIST...      fails if a line of those lists has gone or changed

Most of the items are re-exported from other crates, and only rustdoc's pages show them inlined.
"""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
MEMBER = re.compile(
    r'id="(\w+)\.[^"]*"[^>]*>(?:(?! id=").)*?<h[34] class="code-header">(.*?)</h[34]>', re.DOTALL
)
FIELD = re.compile(r'<span id="structfield\.[^"]*".*?<code>(.*?)</code>', re.DOTALL)
IMPLEMENTATION = re.compile(r'id="impl-[^"]*"[^>]*>.*?<h3 class="code-header">(.*?)</h3>', re.DOTALL)
# What follows these depends on other crates, or on what implements a trait at present.
FOREIGN_PARTS = re.compile(
    r'<h2 id="(?:blanket-implementations|deref-methods[^"]*|implementors|foreign-impls)"'
)
# Auto traits that programs do not rely on, and that a private field may change.
INCIDENTAL = re.compile(r"\b(Freeze|RefUnwindSafe|UnwindSafe|UnsafeUnpin|StructuralPartialEq)\b")
# Traits of the internal crates, which no program can name.
INTERNAL = re.compile(r"\b(Frozen|Sectioned) for\b")


def text(markup: str) -> str:
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def lines_of(kind: str, page: str) -> Iterator[str]:
    page = FOREIGN_PARTS.split(page)[0]
    own = re.split(r'<h2 id="(?:trait|synthetic)-implementations"', page)[0]
    declaration = text("".join(DECLARATION.findall(own)))
    members = [(member_kind, text(header)) for member_kind, header in MEMBER.findall(own)]
    yield "exists"
    # A new field or variant breaks a program that builds or matches one of these, as does a required method.
    if kind == "trait":
        required = sorted(re.findall(r"fn (\w+)", header)[0] for it, header in members if it == "tymethod")
        yield f"requires {', '.join(required)}".rstrip()
    elif "non_exhaustive" not in declaration and "private fields" not in declaration:
        yield re.sub(r"Show \d+ \w+ ?| //.*", "", declaration)
    yield from (header for _, header in members)
    yield from map(text, FIELD.findall(own))
    implementations = map(text, IMPLEMENTATION.findall(page))
    yield from (line for line in implementations if not (INCIDENTAL.search(line) or INTERNAL.search(line)))


def interface(docs: Path) -> set[str]:
    root = docs / "tierlog_storage"
    found = set()
    for path in root.rglob("*.*.html"):
        kind, name = path.stem.split(".", 1)
        page = path.read_text()
        # Some items are only passed on from the crates `bytes` and `async-trait`.
        if "<title>Redirection</title>" not in page and name not in ("Bytes", "async_trait"):
            item = "::".join([*path.parent.relative_to(root).parts, name])
            found |= {f"{kind} {item}: {line}" for line in lines_of(kind, page)}
    return found


def main(docs: str, *releases: str) -> None:
    present = interface(Path(docs))
    if not releases:
        print(*sorted(present), sep="\n")
    gone = [line for path in releases for line in Path(path).read_text().splitlines() if line not in present]
    if gone:
        sys.exit("These released items have gone or changed:\n" + "\n".join(gone))


if __name__ == "__main__":
    main(*sys.argv[1:])
