"""Adds tiers to a new ELAN document or to a copy of a user's, whose other content is preserved."""

import datetime
import itertools
import mimetypes
import os
import re
import urllib.parse
from collections.abc import Iterable
from pathlib import Path

from lxml import etree

from sslr_jax.data.elan.document import (
    MARK_PREFIX,
    MARK_TYPE,
    MODEL_ANNOTATOR,
    Annotation,
    get_seconds_per_unit,
    parse_time,
)
from sslr_jax.data.elan.media import parse_relative_link
from sslr_jax.data.labels import Provenance

type _Interval = tuple[int, int, Annotation]  # the start and end are in the document's time unit

_LINGUISTIC_TYPE = "sslr"
_MARK_STEREOTYPE = "Symbolic_Association"
_ELEMENT_ORDER = ("TIME_ORDER", "TIER", "LINGUISTIC_TYPE", "LOCALE", "LANGUAGE", "CONSTRAINT")
_SCHEMA_ATTRIBUTE = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"
_SCHEMA_URL = "http://www.mpi.nl/tools/elan/EAFv3.0.xsd"


def create_document(recording: Path, output_directory: Path, *, is_video: bool) -> etree._Element:
    """Creates an EAF 3.0 document without tiers.

    Args:
      recording: the file to link.
      output_directory: where the document will be saved, which determines the relative link.
      is_video: False for keypoints, which ELAN cannot play, so they become a linked file rather than a medium.

    Returns:
      The root element.
    """
    timestamp = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    attributes = {"AUTHOR": "", "DATE": timestamp, "FORMAT": "3.0", "VERSION": "3.0", _SCHEMA_ATTRIBUTE: _SCHEMA_URL}
    root = etree.Element("ANNOTATION_DOCUMENT", attributes)
    header = etree.SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    tag, url_attribute = ("MEDIA_DESCRIPTOR", "MEDIA_URL") if is_video else ("LINKED_FILE_DESCRIPTOR", "LINK_URL")
    mime_type = (mimetypes.guess_type(recording.name)[0] or "video/*") if is_video else "unknown"
    url = urllib.parse.unquote(recording.absolute().as_uri())  # ELAN does not percent-decode a link
    links = {
        url_attribute: _replace_invalid_characters(url),
        f"RELATIVE_{url_attribute}": _format_relative_link(recording, output_directory),
    }
    etree.SubElement(header, tag, links, MIME_TYPE=mime_type)
    etree.SubElement(root, "TIME_ORDER")
    return root


def rebase_links(root: etree._Element, source_directory: Path, output_directory: Path) -> None:
    """Rewrites the relative links of the document `root`, from `source_directory` to `output_directory`."""
    if source_directory.resolve() == output_directory.resolve():
        return
    for descriptor, attribute in itertools.product(root.find("HEADER"), ("RELATIVE_MEDIA_URL", "RELATIVE_LINK_URL")):
        if link := descriptor.get(attribute):
            target = source_directory / parse_relative_link(link)
            descriptor.set(attribute, _format_relative_link(target, output_directory))


def add_tier(root: etree._Element, name: str, annotations: Iterable[Annotation]) -> None:
    """Adds annotations to a document as one or more new tiers.

    Args:
      root: the document, which is modified in place.
      name: the tier's name. A number is appended if it is in use.
      annotations: a tier allows no overlaps, so overlapping ones go onto further tiers. A model's labels also get
        marks on a dependent tier.
    """
    used_ids = set(root.xpath("//@TIER_ID | //@LINGUISTIC_TYPE_ID | //@TIME_SLOT_ID | //@ANNOTATION_ID"))
    last_id_property = root.find("HEADER/PROPERTY[@NAME='lastUsedAnnotationId']")
    id_texts = [*root.xpath("//@ANNOTATION_ID"), "" if last_id_property is None else last_id_property.text or ""]
    annotation_numbers = itertools.count(1 + max(map(int, re.findall(r"[0-9]{1,18}", " ".join(id_texts))), default=0))
    slot_ids = (slot_id for number in itertools.count(1) if (slot_id := f"ts{number}") not in used_ids)
    linguistic_type = _reserve_unique_id(_LINGUISTIC_TYPE, used_ids)
    new_slots = []

    def add_annotation(tier: etree._Element, tag: str, text: str, **references: str) -> str:
        annotation_id = f"a{next(annotation_numbers)}"
        element = etree.SubElement(etree.SubElement(tier, "ANNOTATION"), tag, references, ANNOTATION_ID=annotation_id)
        etree.SubElement(element, "ANNOTATION_VALUE").text = _replace_invalid_characters(text)
        return annotation_id

    for intervals in _partition_intervals(annotations, get_seconds_per_unit(root)):
        tier_name = _reserve_unique_id(name, used_ids)
        tier = _insert_element(root, "TIER", TIER_ID=tier_name, LINGUISTIC_TYPE_REF=linguistic_type)
        marks = []
        for start, end, annotation in intervals:
            start_id, end_id = next(slot_ids), next(slot_ids)
            new_slots += [(start, start_id), (end, end_id)]
            annotation_id = add_annotation(
                tier, "ALIGNABLE_ANNOTATION", annotation.text, TIME_SLOT_REF1=start_id, TIME_SLOT_REF2=end_id
            )
            if annotation.text and annotation.provenance is Provenance.MODEL:
                marks.append((annotation_id, MARK_PREFIX + annotation.text))
        if marks:
            tier.set("ANNOTATOR", MODEL_ANNOTATOR)
            mark_tier = _insert_mark_tier(root, _reserve_unique_id(f"{tier_name} unconfirmed", used_ids), tier_name)
            for annotation_id, text in marks:
                add_annotation(mark_tier, "REF_ANNOTATION", text, ANNOTATION_REF=annotation_id)
    _insert_element(
        root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=linguistic_type, TIME_ALIGNABLE="true", GRAPHIC_REFERENCES="false"
    )
    _insert_time_slots(root.find("TIME_ORDER"), new_slots)
    if last_id_property is not None:  # ELAN numbers its next annotation from it
        last_id_property.text = str(next(annotation_numbers) - 1)


def serialize_document(root: etree._Element) -> bytes:
    """Serialises the document `root` as UTF-8 XML."""
    return bytes(etree.tostring(root.getroottree(), xml_declaration=True, encoding="UTF-8", pretty_print=True))


def _partition_intervals(annotations: Iterable[Annotation], seconds_per_unit: float) -> list[list[_Interval]]:
    """Partitions `annotations` into at least one group, each without overlaps. Empty intervals are dropped."""
    groups: list[list[_Interval]] = []
    for annotation in sorted(annotations):
        start, end = max(0, round(annotation.start / seconds_per_unit)), round(annotation.end / seconds_per_unit)
        if start < end:
            if (group := next((group for group in groups if group[-1][1] <= start), None)) is None:
                groups.append(group := [])
            group.append((start, end, annotation))
    return groups or [[]]


def _insert_time_slots(time_order: etree._Element, new_slots: list[tuple[int, str]]) -> None:
    """Inserts each of `new_slots`, a (time, id) pair, before the first aligned slot with a later time.

    ELAN compares an unaligned slot by its position in the file, and fails to load a file in which that contradicts
    the order of the times.
    """
    aligned_slots = (slot for slot in time_order.findall("TIME_SLOT") if slot.get("TIME_VALUE"))
    next_slot = next(aligned_slots, None)
    for time, slot_id in sorted(new_slots, key=lambda slot: slot[0]):
        while next_slot is not None and parse_time(next_slot.get("TIME_VALUE")) <= time:
            next_slot = next(aligned_slots, None)
        slot = etree.Element("TIME_SLOT", TIME_SLOT_ID=slot_id, TIME_VALUE=str(time))
        if next_slot is None:
            time_order.append(slot)
        else:
            next_slot.addprevious(slot)


def _insert_mark_tier(root: etree._Element, name: str, parent_name: str) -> etree._Element:
    """Inserts an empty tier of marks, and its linguistic type and that type's constraint if `root` lacks them."""
    if root.find(f"LINGUISTIC_TYPE[@LINGUISTIC_TYPE_ID='{MARK_TYPE}']") is None:
        attributes = {"CONSTRAINTS": _MARK_STEREOTYPE, "TIME_ALIGNABLE": "false", "GRAPHIC_REFERENCES": "false"}
        _insert_element(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=MARK_TYPE, **attributes)
    if root.find(f"CONSTRAINT[@STEREOTYPE='{_MARK_STEREOTYPE}']") is None:
        description = "One annotation per parent annotation"
        _insert_element(root, "CONSTRAINT", STEREOTYPE=_MARK_STEREOTYPE, DESCRIPTION=description)
    return _insert_element(root, "TIER", TIER_ID=name, LINGUISTIC_TYPE_REF=MARK_TYPE, PARENT_REF=parent_name)


def _insert_element(root: etree._Element, tag: str, **attributes: str) -> etree._Element:
    """Inserts a child of `root` where the schema expects it, after the others with that `tag`, and returns it."""
    preceding_tags = _ELEMENT_ORDER[: _ELEMENT_ORDER.index(tag) + 1]
    element = etree.Element(tag, attributes)
    [child for child in root if child.tag in preceding_tags][-1].addnext(element)
    return element


def _replace_invalid_characters(text: str) -> str:
    """Replaces the characters that XML 1.0 cannot represent, even escaped."""
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\N{REPLACEMENT CHARACTER}", text)


def _reserve_unique_id(name: str, used_ids: set[str]) -> str:
    """Returns the first of `name`, `name 2`, `name 3` and so on that is not in `used_ids`, and adds it to them."""
    candidates = itertools.chain([name], (f"{name} {number}" for number in itertools.count(2)))
    unique_id = next(candidate for candidate in candidates if candidate not in used_ids)
    used_ids.add(unique_id)
    return unique_id


def _format_relative_link(target: Path, directory: Path) -> str:
    if target.absolute().anchor != directory.absolute().anchor:  # a path on another drive has no relative form
        path = target.name
    else:
        path = Path(os.path.relpath(target, directory)).as_posix()
    return _replace_invalid_characters(path if path.startswith("../") else f"./{path}")
