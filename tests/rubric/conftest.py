import pytest

from support.verifier import Verifier


@pytest.fixture
def verifier(tmp_path, provider):
    return Verifier(tmp_path, provider)
