import pytest
from serving.cases import save_cases


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """A folder of compiled models, each with its inputs and MXNet's answers."""
    folder = tmp_path_factory.mktemp("saved")
    save_cases(folder)
    return folder
