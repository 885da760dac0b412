import pytest

from probclust.cli.measurements import extract_measurements
from probclust.cli.options import ReadOptions
from probclust.cli.reading import read_table


@pytest.fixture
def save(tmp_path):
    def save(text, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.fixture
def read(save):
    def read(source, **options):
        return read_table(save(source) if isinstance(source, str) else source, ReadOptions(**options))

    return read


@pytest.fixture
def measure(read):
    def measure(source, **options):
        return extract_measurements(read(source, **options), ReadOptions(**options))

    return measure
