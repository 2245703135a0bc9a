"""Runs the examples, which check themselves; the demo; and the code in the README and the docs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SCRIPTS = [*sorted(ROOT.glob("examples/*.py")), ROOT / "benchmarks/demo.py"]
NEEDS = {"shader.py": "glslang", "openblas.py": "openblas"}
# The Python blocks of each of these pages make one program.
PAGES = [ROOT / name for name in ("README.md", "docs/rules.md", "docs/kernels.md")]


def run(script, folder):
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_script(script, tmp_path, request):
    if script.name in NEEDS:
        request.getfixturevalue(NEEDS[script.name])
    run(script, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_code_in_the_docs(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    (tmp_path / "page.py").write_text("\n".join(blocks))
    run("page.py", tmp_path)
