import subprocess

import pytest
from pdl_support import PACK, SPECS


@pytest.fixture(scope="session")
def mlp_plugin(tmp_path_factory):
    library = tmp_path_factory.mktemp("plugin") / "mlp.so"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{PACK}", SPECS / "plugin.c", "-o", library], check=True)
    return library
