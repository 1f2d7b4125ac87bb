import pytest
from network import Network

_measured = []


@pytest.fixture
def network(cluster):
    return Network(cluster)


@pytest.fixture
def report(request):
    """Notes a figure for the summary at the end of the run."""
    return lambda text: _measured.append(f"{request.node.name}: {text}")


def pytest_terminal_summary(terminalreporter):
    if _measured:
        terminalreporter.section("measured")
        terminalreporter.line("\n".join(_measured))
