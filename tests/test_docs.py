"""Every Python block in the docs runs, and every small example gives its known answer."""

import re
import runpy
from pathlib import Path

import pytest

import tracer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
@pytest.mark.filterwarnings("default::tracer.FallbackWarning")
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    script = tmp_path / "page.py"
    script.write_text("\n".join(BLOCK.findall(page.read_text())))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tracer.config, "engine", tracer.config.engine)  # a page may change it
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_implicit_root_example_matches_its_closed_form():
    mean_distance = runpy.run_path(str(ROOT / "examples/implicit_root.py"))["mean_distance"]
    found = *tracer.value_and_grad(mean_distance)(0.3), tracer.hessian(mean_distance)(0.3)
    assert found == pytest.approx((1.045, 0.3, 1.0))


def test_the_api_reference_is_current():
    assert runpy.run_path(str(ROOT / "docs/generate_api.py"))["page"]() == (ROOT / "docs/api.md").read_text()
