import pytest

from graft_transforms._bindings import Binding
from graft_transforms._index import ZERO


@pytest.fixture
def dropped_offsets(monkeypatch):
    """Breaks the transforms on purpose: every binding is taken to begin at the start of its buffer."""
    monkeypatch.setattr(Binding, "_element_offset", lambda self, packed_i1: ZERO)
