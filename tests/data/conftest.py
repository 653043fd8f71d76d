import pytest

from distboost.data.sources import lines


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a small text file span many chunks."""
    monkeypatch.setattr(lines, "CHUNK_BYTES", 512)
