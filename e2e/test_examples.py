"""Runs the examples, which check themselves; the demo; and the code in the README and the docs.

A page's `python` blocks make one program. A block after `<!-- file: NAME -->` is a file that it can use.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SCRIPTS = [*sorted(ROOT.glob("examples/*.py")), ROOT / "benchmarks/demo.py"]
NEEDS = {"shader.py": "glslang", "openblas.py": "openblas", "outside-kernels.md": "glslang"}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"^(?:<!-- file: ([\w.-]+) -->\s*)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def files_of(page):
    files = {}
    for name, language, text in _BLOCK.findall(page.read_text()):
        if name:
            files[name] = text
        elif language == "python":
            files["page.py"] = f"{files.get('page.py', '')}\n{text}"
    return files


@pytest.mark.parametrize("path", SCRIPTS + [p for p in PAGES if "page.py" in files_of(p)], ids=lambda path: path.name)
def test_it_runs(path, tmp_path, request):
    if path.name in NEEDS:
        request.getfixturevalue(NEEDS[path.name])
    if path.suffix == ".md":
        for name, text in files_of(path).items():
            (tmp_path / name).write_text(text)
        path = "page.py"
    done = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", _BLOCK.sub("", page.read_text()), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    broken = []
    for page in PAGES:
        prose = re.sub(r"`[^`\n]*`", "", _BLOCK.sub("", page.read_text()))
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
