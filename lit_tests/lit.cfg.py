"""Runs the `.mlir` files here with the tools of the Python environment that runs lit."""

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

import lit.formats

config = globals()["config"]  # lit runs this file with it
tests = Path(__file__).parent
tools = Path(sysconfig.get_path("scripts"))

config.name = "iree-graft"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = str(tests)
config.test_exec_root = str(tests.parent / "build" / "lit_tests")
config.environment["PATH"] = os.pathsep.join([str(tools), config.environment["PATH"]])

plugin = subprocess.run([tools / "graft", "plugin-path"], capture_output=True, text=True, check=True).stdout.strip()
config.substitutions.append(("%plugin", shlex.quote(plugin)))
