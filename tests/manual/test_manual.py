import re
from contextlib import ExitStack

import pytest

import distconv
from tests.manual.pages import PAGES, blocks
from tests.manual.reader import Reader


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python", "sh")])
def test_the_examples_run(page, tmp_path, monkeypatch):
    for extra in "astropy", "fastapi", "matplotlib":
        pytest.importorskip(extra)
    if distconv.world().device != "cpu":
        pytest.skip("some examples ask for the CPU, and this process has chosen a GPU")
    with ExitStack() as cleanup:
        reader = Reader(page, tmp_path, monkeypatch, cleanup)
        for block in blocks(page, "python", "sh"):
            reader.follow(block)


@pytest.mark.parametrize("page", PAGES)
def test_no_example_hides_under_another_language(page):
    assert set(re.findall(r"^\s*```(\w+)", PAGES[page].read_text(), re.M)) <= {"python", "sh", "json", "text"}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page].read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)', prose):
        target = PAGES[page].parent / (name or page)
        assert target.exists(), name
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings}, name
