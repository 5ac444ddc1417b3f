"""Parse XML safely: no entity is resolved and nothing is fetched."""

import re
from collections.abc import Sequence

from lxml import etree

from detection_eval._utils.files import PathLike
from detection_eval.exceptions import InputError

type Element = etree._Element

# The prolog of a UTF-8 document without a DOCTYPE.
_PROLOG = re.compile(
    rb"""(?:\xef\xbb\xbf)?\s*
    (?:<\?xml\s+version=["']1\.0["'](?:\s+encoding=["']utf-8["'])?(?:\s+standalone=\S{4,5})?\s*\?>)?
    \s*(?=<\w)""",
    re.IGNORECASE | re.VERBOSE,
)


def create_parser() -> etree.XMLParser:
    """Create a parser. It is not thread-safe."""
    return etree.XMLParser(
        resolve_entities=False,
        no_network=True,
        remove_blank_text=True,
        remove_comments=True,
        remove_pis=True,
        collect_ids=False,
    )


def parse_xml(data: bytes, path: PathLike, parser: etree.XMLParser) -> Element:
    try:
        root = etree.fromstring(data.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{path}, line {error.lineno or 1}: not valid XML: {error.msg}") from None
    if getattr(root.getroottree().docinfo, "doctype", "") and (
        b"ENTITY" in data or any(True for _ in root.iter(etree.Entity))
    ):
        raise InputError(f"{path}: XML entities are not resolved; replace each with its text")
    return root


def parse_concatenated(files: Sequence[bytes]) -> Element | None:
    """Parse `files` in one call, and return an element whose children are their roots.

    Return None unless every file is well-formed UTF-8 without a DOCTYPE. One call is faster than
    one per file, and releases the GIL for longer, but its line numbers run across the files.
    """
    prologs = list(map(_PROLOG.match, files))
    bodies = [data[prolog.end() :] for data, prolog in zip(files, prologs, strict=True) if prolog]
    if len(bodies) < len(files):
        return None
    try:
        root = etree.fromstring(b"".join([b"<files>", *bodies, b"</files>"]), create_parser())
    except etree.XMLSyntaxError:
        return None
    return root if len(root) == len(files) and not root.xpath("text()[normalize-space()]") else None


def parse_separately(files: Sequence[bytes], paths: Sequence[str]) -> Element:
    """Parse any XML into the structure of `parse_concatenated`, with per-file line numbers."""
    parser = create_parser()
    root = parser.makeelement("files")
    root.extend([parse_xml(data, path, parser) for data, path in zip(files, paths, strict=True)])
    return root


def normalize_tags(root: Element) -> None:
    """Lowercase every tag under `root` and remove its namespace."""
    for element in root.iter(etree.Element):
        if (normalized_tag := element.tag.rpartition("}")[2].lower()) != element.tag:
            element.tag = normalized_tag
