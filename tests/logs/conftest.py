import pytest

from hf_ltl.logs import LogOptions, read_log


@pytest.fixture
def read_content(tmp_path):
    """A function that writes text or bytes to a file, and reads it as a log with the given options."""

    def write_and_read(content, **options):
        path = tmp_path / "log"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(path, LogOptions(**options))

    return write_and_read
