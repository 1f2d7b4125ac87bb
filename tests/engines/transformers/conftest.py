import npukit
import pytest


@pytest.fixture
def store():
    with npukit.Store(size="1M") as opened:
        yield opened
