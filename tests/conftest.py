import os
from importlib.util import find_spec

import graphs
import pytest
import torch
from cluster import bucket, s3_server, site, unbroken_job  # noqa: F401

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
if find_spec("hypothesis"):  # the GPU tests do without
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
    settings.load_profile("seeded")


@pytest.fixture(scope="session")
def grid(tmp_path_factory):
    """A small dataset that every model can learn."""
    return graphs.import_splits(graphs.split(graphs.grid(12)), tmp_path_factory.mktemp("grid") / "data")


@pytest.fixture(scope="session")
def small_grid(tmp_path_factory):
    return graphs.import_splits(
        graphs.split(graphs.grid(5), 6), tmp_path_factory.mktemp("small") / "data", partitions=3
    )
