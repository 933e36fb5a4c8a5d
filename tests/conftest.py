import graphs
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def grid(tmp_path_factory):
    """A small dataset that every model can learn."""
    return graphs.import_splits(graphs.split(graphs.grid(12)), tmp_path_factory.mktemp("grid") / "data")
