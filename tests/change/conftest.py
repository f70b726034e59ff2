import pytest

from mmfractal.apis import load_model


@pytest.fixture(scope="session")
def detector(change_checkpoint):
    return load_model(change_checkpoint)
