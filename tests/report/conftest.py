import pytest

from support.graded import Runs


@pytest.fixture
def runs(tmp_path):
    return Runs(tmp_path)
