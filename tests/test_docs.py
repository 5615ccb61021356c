"""Runs the examples in the docstrings, the README and the docs, and checks their links."""

import doctest
import importlib
import inspect
import re
import runpy
from pathlib import Path

import pytest

import cofi_rs

ROOT = Path(__file__).parents[1]
PACKAGE = Path(cofi_rs.__file__).parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FILMS = cofi_rs.data.read_table(cofi_rs.datasets.example_files().items)
CODE_BLOCK_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def filter_by_content(text, paths):
    return sorted(path for path in paths if text in path.read_text(encoding="utf-8"))


def get_module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


@pytest.mark.parametrize(
    "name", [get_module_name(path) for path in filter_by_content(">>> ", PACKAGE.rglob("*.py"))]
)
def test_docstring_examples_pass(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    failure_count, example_count = doctest.testmod(module, optionflags=doctest.NORMALIZE_WHITESPACE)
    assert example_count
    assert not failure_count


@pytest.mark.parametrize(
    "page",
    filter_by_content("```python\n", PAGES),
    ids=lambda page: page.name,
)
def test_page_examples_run(page, tmp_path, monkeypatch):
    """A page's code blocks run in order, in one namespace and an empty working directory."""
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    if "import faiss" in text:
        pytest.importorskip("faiss", reason="the test group installs faiss-cpu on x86-64 Linux")
    for block in CODE_BLOCK_PATTERN.finditer(text):
        # Pad with blank lines so that traceback line numbers match the page.
        exec(
            compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec"), namespace
        )


@pytest.mark.parametrize(
    ("script", "expected_items"),
    [
        ("films.py", set(FILMS["title"][FILMS["genre"] == "space"])),
        ("shop.py", {"lantern", "sleeping bag", "compass", "flask"}),
    ],
)
def test_example_scripts_print_expected_items(script, expected_items, capsys):
    runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
    assert set(capsys.readouterr().out.splitlines()[-3:]) <= expected_items


def iter_public_members():
    """Yield (name, object) for the public names of the package and of its classes."""
    for name in cofi_rs.__all__:
        yield name, (member := getattr(cofi_rs, name))
        if inspect.isclass(member) and not issubclass(member, Exception):
            yield from (pair for pair in inspect.getmembers(member) if not pair[0].startswith("_"))


def test_api_page_lists_every_public_name_and_keyword():
    code_spans = re.findall(r"`([^`]+)`", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    documented_names = set(re.findall(r"\w+", " ".join(code_spans)))
    for name, member in iter_public_members():
        assert name in documented_names
        if inspect.isfunction(member) or inspect.ismethod(member):
            signatures = " ".join(span for span in code_spans if re.search(rf"\b{name}\(", span))
            assert set(inspect.signature(member).parameters) <= {
                "self",
                *re.findall(r"\w+", signatures),
            }
        elif inspect.isclass(member) and issubclass(member, cofi_rs.Model):
            assert set(inspect.signature(member).parameters) <= documented_names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_exist(page):
    for path, anchor in re.findall(r"]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
