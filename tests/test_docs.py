"""Every Python block in the docs runs, each page in one namespace and in an empty folder."""

import re
import shutil
import sys
import types
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    if re.search(r"show_graph\(|\.draw\(", text) and shutil.which("dot") is None:
        pytest.skip("needs Graphviz")
    monkeypatch.chdir(tmp_path)
    # The code is a real module in a real file, because TorchScript and pickle look it up.
    source = tmp_path / "page.py"
    source.write_text("\n".join(BLOCK.findall(text)), "utf-8")
    module = types.ModuleType("page")
    module.__file__ = str(source)
    monkeypatch.setitem(sys.modules, "page", module)
    exec(compile(source.read_text("utf-8"), source, "exec"), vars(module))
    pyplot.close("all")
