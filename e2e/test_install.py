"""A wheel in an environment of its own, a stranger's rule pack, and an IREE of another version.

benchmarks/installs.py does the slow rest: each form of install, with its dependencies, on each Python.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from support import CPU_FLAGS, assert_close, random

import iree_graft as gr

ROOT = Path(__file__).parent.parent
MODEL = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %negated = arith.negf %x : tensor<4xf32>
  %y = math.absf %negated : tensor<4xf32>
  return %y : tensor<4xf32>
}"""


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_a_wheel_and_a_pack_in_a_path_with_a_space(tmp_path):
    home = tmp_path / "an environment"
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/python*/site-packages")
    # It borrows IREE and the build tools. The editable install is a .pth file there, so it does not come along.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("platlib"))
    (packages / "iree").symlink_to(Path(sysconfig.get_path("platlib"), "iree"))  # so that its path has the space too
    pack = shutil.copytree(ROOT / "examples/pack", tmp_path / "pack")
    options = "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--disable-pip-version-check"
    run(home / "bin/python", "-m", "pip", "install", *options, ROOT, pack)
    for name in ("iree_graft", "graft_transforms", "graft_patterns"):
        assert (packages / name / "py.typed").exists()
    assert (home / "share/cmake/IREEGraft/IREEGraftConfig.cmake").exists()

    plugin = run(home / "bin/graft", "plugin-path").stdout.strip()
    assert Path(plugin).is_relative_to(home)
    flags = "--graft-rules=tidy", "--graft-rules=fast", "--graft-require=abs_of_neg", *CPU_FLAGS
    run("iree-compile", f"--iree-load-plugin={plugin}", "-", "-o", tmp_path / "m.vmfb", *flags, input=MODEL)
    assert_close(gr.load(tmp_path / "m.vmfb")(random(4)), abs(random(4)))


def test_another_version_of_iree_is_refused(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import iree.compiler.version as v; v.VERSION = '3.15.0'")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    said = run(
        "iree-compile", f"--iree-load-plugin={gr.plugin_path()}", "-", status=1, input="", env=environment
    ).stderr
    assert said.startswith("graft: error: iree-graft needs IREE 3.14, and this environment has version 3.15.0")
    said = run(sys.executable, "-c", "from iree_graft import compile", status=1, env=environment).stderr
    assert "UsageError: iree-graft needs IREE 3.14" in said
