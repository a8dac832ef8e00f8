"""The examples in the README, the manual and the notebooks all run."""

import functools
import re
import runpy
from pathlib import Path

import jax
import nbclient
import nbformat
import pytest
from jax.experimental.compilation_cache import compilation_cache

from benchmarks import zou

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if EXAMPLE.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    # One example turns on the persistent cache, which must not outlive it.
    for option in ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"):
        request.addfinalizer(
            functools.partial(jax.config.update, option, jax.config.values[option])
        )
    request.addfinalizer(compilation_cache.reset_cache)
    with jax.enable_x64(False):
        exec(compile("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), page, "exec"), {})


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path):
    notebook = nbclient.NotebookClient(nbformat.read(path, 4), timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_the_first_example(capsys):
    runpy.run_path(str(ROOT / "examples/diabetes.py"))
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == ["LassoCV", "AdaptiveLassoCV"]
    assert all("bmi" in line for line in lines)


def test_the_rates_on_zous_designs():
    """Against 1,000 runs of an exact LARS path, within three standard errors of 300 runs."""
    assert zou.path_rates(120, 5, runs=300) == pytest.approx([0.46, 0.80, 0.94], abs=0.09)
    correct, coverage = zou.selection_rates(60, 1, runs=300)
    assert correct == pytest.approx(0.80, abs=0.07)
    assert coverage == pytest.approx(0.94, abs=0.025)
