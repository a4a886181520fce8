import shutil

import numpy as np
import pytest

from tests.launching import ENVIRONMENT
from tests.promises.stored import VERSION_1, X


@pytest.fixture(scope="package")
def restarted(tmp_path_factory):
    """Today's server, in the root of one of the first release that was killed."""
    pytest.importorskip("fastapi")
    from benchmarks.servers import Server

    root = tmp_path_factory.mktemp("root")
    shutil.copytree(VERSION_1 / "service", root / ".distconv")
    (root / ".distconv").chmod(0o700)
    for name in "x.npy", "large.npy":
        np.save(root / name, X)
    with Server(root, environment=ENVIRONMENT) as server:
        yield server
