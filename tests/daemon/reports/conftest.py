import pytest

from tests.daemon.reports.shop import Shop


@pytest.fixture
def shops(tmp_path):
    """Makes shops that share nothing, each with the options of its sessions."""
    made = []

    def make(endpoint, **options):
        made.append(Shop(tmp_path / str(len(made)), endpoint, **options))
        return made[-1]

    yield make
    for shop in made:
        shop.client.sessions.close()
