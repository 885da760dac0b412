"""Most of the suite's time is compiling, so its processes share their programs for the length of one run."""

import os
import tempfile


def pytest_configure(config):
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="probclust-programs-")
        config.add_cleanup(folder.cleanup)
        os.environ.update(
            JAX_COMPILATION_CACHE_DIR=folder.name, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.1"
        )
