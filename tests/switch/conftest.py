import pytest


@pytest.fixture
def program_cache(tmp_path_factory, monkeypatch):
    """Keeps the programs that tests compile out of the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
