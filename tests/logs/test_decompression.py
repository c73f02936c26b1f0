import gzip
import io
import zipfile

import pytest

from hf_ltl.errors import LogError
from tests.logs.test_excel import ROWS, create_workbook


@pytest.mark.parametrize("head", ["case,activity\n1,a\n", "<log>"])
def test_a_small_archive_of_endless_blank_lines_is_refused(read_content, head):
    with pytest.raises(LogError, match=r"decompresses to over 200 times its size|over the limit of 16 MiB"):
        read_content(gzip.compress(head.encode()) + gzip.compress(b"\n" * (1 << 24)) * 8)


@pytest.mark.parametrize(
    ("cell_size", "message"), [(1 << 26, "decompresses to over 200 times"), (1 << 22, "cell holds over 1 MiB")]
)
def test_a_workbook_with_a_huge_cell_is_refused(read_content, cell_size, message):
    file = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(create_workbook(Log=ROWS))) as original_archive,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as large_archive,
    ):
        for name in original_archive.namelist():
            large_archive.writestr(name, original_archive.read(name).replace(b">NA<", b">" + b"x" * cell_size + b"<"))
    with pytest.raises(LogError, match=message):
        read_content(file.getvalue())
