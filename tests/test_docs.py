"""The manual's examples run, and its links lead somewhere."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

from onceward import Onceward

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def _examples(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return ["\n".join(blocks)] if blocks and page.parent.name == "tutorial" else blocks


EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    if page.name != "frameworks.md"  # Its examples need a model, which tests/integrations gives them.
    for number, code in enumerate(_examples(page), 1)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs_and_leaves_a_sound_ledger(code):
    names = {"__name__": "example"}
    exec(code, names)
    for app in (each for each in names.values() if isinstance(each, Onceward)):
        app.close()
        assert app.verify().faults == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def _quoted(text):
    return set(re.findall(r"`([\w./]+)", text))


def test_the_reference_has_every_public_name():
    sections = re.split(r"^## `(.*)`\n", (ROOT / "docs/reference/python.md").read_text(), flags=re.MULTILINE)[1:]
    assert len(sections) == 18
    for module, text in zip(sections[::2], sections[1::2], strict=True):
        assert set(importlib.import_module(module).__all__) - _quoted(text) == set()
    members = {*inspect.signature(Onceward).parameters, *(name for name in dir(Onceward) if name[0] != "_")}
    assert members - _quoted(sections[1]) == set()


def test_every_setting_of_the_library_is_described():
    source = "".join(path.read_text() for path in (ROOT / "onceward").rglob("*.py"))
    described = _quoted("".join(page.read_text() for page in PAGES))
    assert set(re.findall(r'"(ONCEWARD_[A-Z_]*[A-Z])"', source)) - described == set()


def test_the_files_that_the_architecture_names_exist():
    names = [
        each for each in _quoted((ROOT / "docs/explanation/architecture.md").read_text()) if each.endswith((".py", "/"))
    ]
    assert [name for name in names if not ((ROOT / "onceward" / name).exists() or (ROOT / name).exists())] == []


def test_the_manuals_first_page_lists_every_other():
    first = ROOT / "docs/README.md"
    listed = {first.parent / each for each in re.findall(r"\]\(([\w/-]+\.md)", first.read_text())}
    assert set(PAGES[1:]) - listed == {first}
