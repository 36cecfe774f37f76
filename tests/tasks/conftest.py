import pytest

from support.harbor import harbor_variables, provider_beside_the_containers


@pytest.fixture
def project(project):
    project.env |= harbor_variables()
    return project


@pytest.fixture(scope="module")
def outside():
    with provider_beside_the_containers() as place:
        yield place
