import ast
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """The text and target of each link and picture. Brackets inside code are not links."""
    found = re.findall(r"`[^`]*`|\[((?:`[^`]*`|[^][`])*)\]\(([^)\s]+)[^)]*\)|\bsrc=\"([^\"]+)\"", prose(page))
    return [(text, target or picture) for text, target, picture in found if target or picture]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def definitions(node, prefix=""):
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef):
            yield prefix + child.name
            yield from definitions(child, f"{prefix}{child.name}.")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for _, target in links(page):
        url = urlsplit(target)
        if not url.scheme:
            path = page.parent / unquote(url.path) if url.path else page
            assert path.exists(), target
            assert path.suffix != ".md" or not url.fragment or unquote(url.fragment) in anchors(path), target


def test_what_the_equations_page_names_is_in_the_file_that_it_links_to():
    page = ROOT / "docs/equations.md"
    named = [(text.strip("`"), target) for text, target in links(page) if target.endswith(".py")]
    assert named and len(named) == prose(page).count(".py)")
    for name, target in named:
        assert name in definitions(ast.parse((page.parent / target).read_bytes())), f"{name} in {target}"


def test_the_worked_example_adds_a_cell_in_under_twenty_lines(toy, toy_pairs, tmp_path, monkeypatch):
    (program,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/equations.md").read_text("utf-8"), re.DOTALL
    )
    assert len(program.splitlines()) < 20 and '"starter", ' in program
    monkeypatch.chdir(tmp_path)
    names = {"toy": toy | {"learning_rate": 0.01, "dropout": 0.0}}
    exec(program.replace('"starter", ', "**toy, "), names)  # the toy corpus is quicker
    model, (sources, targets) = names["model"], zip(*toy_pairs, strict=True)
    assert type(model.network.decoder.cells[0]) is names["MGU"]
    assert sum(map(str.__eq__, model.translate(sources), targets)) > 0.9 * len(targets)
