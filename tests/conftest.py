import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data_directory():
    """The directory of public data that the project does not ship."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data in ../shared is not on this machine")
    return directory
