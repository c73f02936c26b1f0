"""Columnar parsing of an XML document, with an entry per start tag.

On millions of tags, expat alone takes longer than reading the entire log with this module. Most tags are empty
elements, and few of those are distinct. So Arrow finds the distinct tags of each chunk, and expat parses each once. A
second expat parser checks the outline, which is the document without its empty elements.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TextIO
from xml.parsers import expat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_ltl.errors import LogError
from hf_ltl.logs.arrays import encode_dictionary, to_arrow, to_binary_array, to_numpy

MAX_DEPTH = 100
MAX_TAG_BYTES = 16 << 20

_CHUNK_SIZE = 1 << 21  # in characters. Larger chunks use more memory, and in smaller ones too few tags repeat
_EMPTY_ELEMENT = r"""^<(?:[^>"']|"[^"]*"|'[^']*')*/>"""
_NON_ELEMENT_MARKUP = re.compile(
    rb"<(?:!--.*?(?:-->|\Z)|!\[CDATA\[.*?(?:]]>|\Z)|\?.*?(?:\?>|\Z)|!)", re.DOTALL
)  # may hold <


@dataclass
class StartTags:
    """The start tags of one chunk."""

    names: list[str]  # (num_distinct_tags,)
    attributes: list[dict[str, str]]  # (num_distinct_tags,)
    codes: NDArray  # (num_tags,): indices in `names` and `attributes`
    depths: NDArray  # (num_tags,): 1 for the root
    line_numbers: NDArray  # (num_tags,)


def detect_xml_encoding(head: bytes) -> str | None:
    """Return the encoding that an XML file with the first bytes `head` declares, or None if it is not XML."""
    if head.startswith((b"\xff\xfe<\0", b"\xfe\xff\0<")):
        return "utf-16"
    if not re.match(rb"(\xef\xbb\xbf)?\s*<[?!\w]", head):
        return None
    declaration = re.match(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", head)
    name = declaration[1].decode() if declaration else "utf-8"
    try:
        # A declaration that reads as ASCII is not in UTF-16, whatever it says: .NET writers get this wrong.
        return name if "<".encode(name) == b"<" else "utf-8"
    except LookupError:
        return "utf-8"


def iter_start_tags(text: TextIO) -> Iterator[StartTags]:
    """Parse an XML document in chunks.

    Args:
        text: The decoded file.

    Yields:
        The start tags of each chunk.

    Raises:
        LogError: If the document is malformed, has a DTD, or exceeds `MAX_DEPTH` or `MAX_TAG_BYTES`.
    """
    parser = _ChunkParser()
    data = text.read(_CHUNK_SIZE).lstrip("\ufeff \t\n").encode()
    while next_data := text.read(_CHUNK_SIZE).encode():
        tag_offsets = _find_tag_offsets(data)
        if len(tag_offsets) > 1:
            yield parser.parse_chunk(data, tag_offsets)
            data = data[tag_offsets[-1] :]
        elif len(data) > MAX_TAG_BYTES:
            raise LogError(
                f"line {parser.line_number}: a tag or comment is over the limit of {MAX_TAG_BYTES >> 20} MiB"
            )
        data += next_data
    yield parser.parse_chunk(data, np.r_[_find_tag_offsets(data), len(data)], is_last=True)


class _ChunkParser:
    """Parses consecutive chunks of one document, and tracks the line number and depth between them."""

    def __init__(self) -> None:
        self.line_number = 1
        self.depth = 0
        self.outline_parser = _ExpatParser()

    def parse_chunk(self, data: bytes, tag_offsets: NDArray[np.int64], is_last: bool = False) -> StartTags:
        """Parse the segments between consecutive `tag_offsets`. A segment is a tag and the text after it."""
        prolog = data[: tag_offsets[0]]
        self.outline_parser.feed(prolog, lambda offset: 1 + prolog.count(b"\n", 0, offset))
        segments, codes = encode_dictionary(to_binary_array(data, tag_offsets))
        newline_counts = to_numpy(pc.count_substring(segments, "\n"))[codes]
        line_numbers = np.r_[self.line_number + prolog.count(b"\n"), newline_counts].cumsum(dtype=np.int32)
        is_end_tag = to_numpy(pc.starts_with(segments, "</"))
        is_empty_element = to_numpy(pc.match_substring_regex(segments, _EMPTY_ELEMENT))
        depth_changes = np.where(is_end_tag, np.int8(-1), ~is_empty_element)[codes]
        depths = np.r_[np.int32(self.depth), depth_changes].cumsum(dtype=np.int32)  # open elements before each tag
        self.line_number = int(line_numbers[-1])
        self.depth = int(depths[-1])
        if depths.max() > MAX_DEPTH:
            line_number = line_numbers[(depths > MAX_DEPTH).argmax() - 1]
            raise LogError(f"line {line_number}: elements are nested more than {MAX_DEPTH} deep, which is the limit")

        outline_indices = np.flatnonzero((depth_changes != 0) | (depths[:-1] == 0))
        outline = segments.take(to_arrow(codes[outline_indices]))
        self.outline_parser.feed_segments(outline, lambda index: line_numbers[outline_indices[index]])
        if is_last:
            self.outline_parser.close_document(self.line_number)

        start_codes = np.flatnonzero(~is_end_tag)
        names, attributes = _parse_start_tags(
            segments.take(to_arrow(start_codes)), lambda index: line_numbers[(codes == start_codes[index]).argmax()]
        )
        start_indices = np.flatnonzero(depth_changes >= 0)
        new_codes = (~is_end_tag).cumsum(dtype=np.int32) - 1
        return StartTags(
            names, attributes, new_codes[codes[start_indices]], depths[start_indices] + 1, line_numbers[start_indices]
        )


class _ExpatParser:
    """expat for parts of a file. A callback maps an error's position in the last input to its line number."""

    def __init__(self) -> None:
        self.bytes_fed = 0
        self.expat = expat.ParserCreate("utf-8")
        self.expat.StartDoctypeDeclHandler = _reject_doctype
        self.expat.SetReparseDeferralEnabled(False)  # otherwise an error may be reported for a later input

    def feed(self, data: Any, offset_to_line: Callable[[int], int]) -> None:
        try:
            self.expat.Parse(data)
        except expat.ExpatError as error:
            # Most errors are reported where the next tag begins, but a junk error refers to that tag itself.
            cause = expat.ErrorString(error.code)
            offset = self.expat.ErrorByteIndex - self.bytes_fed
            if cause.startswith("junk"):
                offset += 1
            raise LogError(f"line {offset_to_line(offset)}: this is not well-formed XML ({cause})") from None
        self.bytes_fed += len(data)

    def feed_segments(self, segments: pa.Array, index_to_line: Callable[[Any], int]) -> None:
        offsets = np.frombuffer(segments.buffers()[1], np.int64, len(segments) + 1)
        data = segments.buffers()[2][: offsets[-1]]
        self.feed(data, lambda offset: index_to_line(offsets[1:-1].searchsorted(offset)))

    def close_document(self, line_number: int) -> None:
        try:
            self.expat.Parse(b"", True)
        except expat.ExpatError:
            raise LogError(f"line {line_number}: the file is truncated. Download or export the log again") from None


def _parse_start_tags(
    segments: pa.Array, index_to_line: Callable[[Any], int]
) -> tuple[list[str], list[dict[str, str]]]:
    """Return the name and the attributes of each start tag in `segments`."""
    parser = _ExpatParser()
    names_and_attributes: list[Any] = []  # alternating
    parser.expat.StartElementHandler = lambda *tag: names_and_attributes.extend(tag)
    parser.feed(b"<first>", index_to_line)  # a dummy root element
    parser.feed_segments(segments, index_to_line)
    parser.feed(b"<last/>", lambda _: index_to_line(-1))  # terminates the last segment
    return names_and_attributes[2:-2:2], names_and_attributes[3:-2:2]


def _reject_doctype(name: str, system_id: str | None, public_id: str | None, has_subset: int) -> None:
    if has_subset or (system_id and name.lower() != "html"):
        raise LogError("a DOCTYPE can define entities, and XES needs none. Remove it")


def _find_tag_offsets(data: bytes) -> NDArray[np.int64]:
    """Return the offset of each `<` in `data`, outside comments, CDATA, declarations and processing instructions."""
    content = np.frombuffer(data, np.uint8)
    offsets = np.flatnonzero(content[:-1] == ord("<"))
    next_bytes = content[offsets + 1]
    is_non_element = (next_bytes == ord("!")) | (next_bytes == ord("?"))
    if not is_non_element.any():
        return offsets
    markup_matches = _NON_ELEMENT_MARKUP.finditer(data, int(offsets[is_non_element.argmax()]))
    span_boundaries = [offset for match in markup_matches for offset in match.span()]
    return offsets[np.searchsorted(span_boundaries, offsets, side="right") % 2 == 0]
