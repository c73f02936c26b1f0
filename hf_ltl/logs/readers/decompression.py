"""The limit on the decompressed size of a file."""

import gzip
from typing import Any, BinaryIO

from hf_ltl.errors import LogError

MAX_COMPRESSION_RATIO = 200  # real logs reach about 50, and whitespace about 1,000
EXEMPT_BYTES = 16 << 20


def check_decompressed_size(compressed_size: int, decompressed_size: int) -> None:
    """Check the compression ratio of a file.

    Args:
        compressed_size: The number of compressed bytes.
        decompressed_size: The number of bytes that they decompress to.

    Raises:
        LogError: If the ratio exceeds `MAX_COMPRESSION_RATIO`, not counting `EXEMPT_BYTES`.
    """
    if decompressed_size > EXEMPT_BYTES + MAX_COMPRESSION_RATIO * compressed_size:
        raise LogError(
            f"the file decompresses to over {MAX_COMPRESSION_RATIO} times its size, which is the limit. "
            "If it is an event log, decompress it or save it as CSV"
        )


class LimitedGzipFile(gzip.GzipFile):
    """A gzip reader that checks the compression ratio on every `read1`, so that it fails early."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(fileobj=file)
        self._compressed_file = file

    def read1(self, size: Any = -1) -> bytes:
        check_decompressed_size(self._compressed_file.tell(), self.tell())
        return super().read1(size)
