import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from harness import Bench

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure(config):
    """Before the tests are collected, since building a model compiles too."""
    folder = tempfile.TemporaryDirectory(prefix="rtpf-kernels-")
    config.add_cleanup(folder.cleanup)
    os.environ["RTPF_CACHE_DIR"] = folder.name


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    bench.close()


@pytest.fixture
def data():
    """The folder of public recordings, which are not part of the project."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("RTPF_DATA", default))
    if not folder.is_dir():
        pytest.skip("no recordings: set RTPF_DATA to their folder")
    return folder
