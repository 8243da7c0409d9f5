"""Parses an ELAN file into tiers, and computes the times of annotations that are not time-aligned."""

import collections
import re
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from sslr_jax.data import limits
from sslr_jax.data.labels import Provenance, resolve_provenance
from sslr_jax.errors import SslrError, wrap_read_errors

SUFFIX = ".eaf"
_RESAVE_REMEDY = "Open it in ELAN and save it again."
_MILLISECONDS_PER_UNIT = {"milliseconds": 1.0, "PAL-frames": 40.0, "NTSC-frames": 1001 / 30}

# A tier of a model's labels has this annotator. Under each of its annotations, a dependent tier of the linguistic type
# `MARK_TYPE` has a mark: `MARK_PREFIX` and the text that the model wrote.
MODEL_ANNOTATOR = "sslr_jax (model-labelled)"
MARK_TYPE = "sslr unconfirmed"
MARK_PREFIX = "model: "
CUT_TIER = "sslr cut"  # it is written with empty texts, so its labels are a person's whatever its annotator


class Annotation(NamedTuple):
    """A labelled interval.

    Attributes:
      start: the start in seconds on the ELAN file's timeline.
      end: the end in seconds on that timeline.
      text: the label.
      has_exact_times: False if the times come from dividing a longer interval evenly, as ELAN displays them.
      provenance: who made the label.
    """

    start: float
    end: float
    text: str
    has_exact_times: bool = True
    provenance: Provenance = Provenance.PERSON


class Tier(NamedTuple):
    """An ELAN tier.

    Attributes:
      name: its `TIER_ID`.
      linguistic_type: its `LINGUISTIC_TYPE_REF`.
      participant: its participant or, if it has none, its parent tier's.
      annotations: those that have a time interval, in time order.
      untimed_count: the number of its other annotations.
    """

    name: str
    linguistic_type: str
    participant: str
    annotations: list[Annotation]
    untimed_count: int


def parse_document(path: Path) -> etree._Element:
    """Parses the ELAN file at `path` and returns its root element.

    Raises:
      SslrError: the file is too large, is not an ELAN document, or has a DOCTYPE.
    """
    limits.check_file_size(path, limits.MAX_TABLE_BYTES)
    with wrap_read_errors(path):
        try:
            root = etree.fromstring(path.read_bytes(), etree.XMLParser(resolve_entities=False, no_network=True))
        except etree.XMLSyntaxError as error:
            raise SslrError(f"it is not well-formed XML ({error.msg}). {_RESAVE_REMEDY}") from error
        if root.getroottree().docinfo.doctype:
            raise SslrError("it has a DOCTYPE, which ELAN never writes. It could expand entities, so delete it first.")
        if root.tag != "ANNOTATION_DOCUMENT" or root.find("HEADER") is None or root.find("TIME_ORDER") is None:
            raise SslrError(f"it is XML, but not an ELAN annotation file. {_RESAVE_REMEDY}")
    return root


def get_seconds_per_unit(root: etree._Element) -> float:
    """Returns the duration in seconds of one time unit of the document `root`."""
    if (unit := root.find("HEADER").get("TIME_UNITS", "milliseconds")) not in _MILLISECONDS_PER_UNIT:
        raise SslrError(
            f"its TIME_UNITS is {unit!r}, expected one of {', '.join(_MILLISECONDS_PER_UNIT)}. {_RESAVE_REMEDY}"
        )
    return _MILLISECONDS_PER_UNIT[unit] / 1000


def parse_time(text: str) -> float:
    """Parses the `text` of a TIME_VALUE or TIME_ORIGIN attribute. The result is in the document's time unit."""
    if not re.fullmatch(r"\s*[+-]?[0-9]{1,15}(\.[0-9]*)?\s*", text):
        raise SslrError(f"it has the time {text[:30]!r}, expected a number. Correct it in a text editor.")
    return float(text)


def read_tiers(root: etree._Element) -> list[Tier]:
    """Returns the non-empty tiers of the document `root` in document order, except the tiers of marks."""
    slot_times = _read_slot_times(root)
    aligned_slot_ids = set(slot_times)
    elements_by_name = {element.get("TIER_ID", ""): element for element in root.iterfind("TIER")}
    children_by_parent = collections.defaultdict(list)
    for element in elements_by_name.values():
        parent_name = element.get("PARENT_REF")
        children_by_parent[parent_name if parent_name in elements_by_name else None].append(element)

    tiers_by_name = {}
    timed_annotations: dict[str, Annotation] = {}
    # Breadth-first, so that a parent tier has its times before its children need them.
    queue = collections.deque((element, "") for element in children_by_parent[None])
    while queue:
        element, parent_participant = queue.popleft()
        name = element.get("TIER_ID", "")
        participant = element.get("PARTICIPANT", "").strip() or parent_participant
        annotations_by_id = _read_alignable_annotations(element, slot_times, aligned_slot_ids)
        annotations_by_id |= _read_reference_annotations(element, timed_annotations)
        timed_annotations |= annotations_by_id
        mark_tiers = [child for child in children_by_parent[name] if child.get("LINGUISTIC_TYPE_REF") == MARK_TYPE]
        is_cut_tier = re.fullmatch(rf"{CUT_TIER}( \d+)?", name) and not mark_tiers
        if element.get("ANNOTATOR", "").strip() == MODEL_ANNOTATOR and not is_cut_tier:
            annotations_by_id = _resolve_model_tier(annotations_by_id, mark_tiers)
        annotations = sorted(
            annotation for annotation in annotations_by_id.values() if 0 <= annotation.start < annotation.end
        )
        untimed_count = len(element.findall("ANNOTATION")) - len(annotations)
        if annotations or untimed_count:
            linguistic_type = element.get("LINGUISTIC_TYPE_REF", "")
            tiers_by_name[name] = Tier(name, linguistic_type, participant, annotations, untimed_count)
        queue.extend((child, participant) for child in children_by_parent[name] if child not in mark_tiers)
    return [tiers_by_name[name] for name in elements_by_name if name in tiers_by_name]


def _read_slot_times(root: etree._Element) -> dict[str, float]:
    """Returns the time in seconds of each aligned time slot, by id."""
    seconds_per_unit = get_seconds_per_unit(root)
    values = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in root.iterfind("TIME_ORDER/TIME_SLOT")}
    return {slot_id: seconds_per_unit * parse_time(value) for slot_id, value in values.items() if value}


def _resolve_model_tier(annotations: dict[str, Annotation], mark_tiers: list[etree._Element]) -> dict[str, Annotation]:
    """Returns `annotations` with their provenance. Without `mark_tiers` no edit is detectable, so all are a model's."""
    model_labels = {
        mark.get("ANNOTATION_REF"): text.removeprefix(MARK_PREFIX)
        for tier in mark_tiers
        for mark in tier.iterfind("ANNOTATION/REF_ANNOTATION")
        if (text := _get_text(mark))
    }
    resolved_annotations = {}
    for annotation_id, annotation in annotations.items():
        is_marked = annotation_id in model_labels or not mark_tiers
        provenance = resolve_provenance(
            annotation.text, is_marked=is_marked, model_label=model_labels.get(annotation_id)
        )
        resolved_annotations[annotation_id] = annotation._replace(provenance=provenance)
    return resolved_annotations


def _get_text(element: etree._Element) -> str:
    return str(element.findtext("ANNOTATION_VALUE") or "").strip()


def _read_alignable_annotations(
    tier: etree._Element, slot_times: dict[str, float], aligned_slot_ids: set[str]
) -> dict[str, Annotation]:
    """Returns the alignable annotations of `tier` by id.

    Unaligned slots between two slots with known times are interpolated linearly, and added to `slot_times`.
    """
    elements = tier.findall("ANNOTATION/ALIGNABLE_ANNOTATION")
    slot_pairs = [(element.get("TIME_SLOT_REF1"), element.get("TIME_SLOT_REF2")) for element in elements]
    next_slots = dict(slot_pairs)
    for first_slot in [slot for slot in next_slots if slot in slot_times]:
        chain = [first_slot, next_slots.pop(first_slot)]
        while chain[-1] not in slot_times and chain[-1] in next_slots:
            chain.append(next_slots.pop(chain[-1]))
        if chain[-1] in slot_times:
            first_time = slot_times[first_slot]
            step_seconds = (slot_times[chain[-1]] - first_time) / (len(chain) - 1)
            slot_times |= {slot: first_time + step_seconds * index for index, slot in enumerate(chain[1:-1], 1)}
    return {
        element.get("ANNOTATION_ID"): Annotation(
            slot_times[start_slot], slot_times[end_slot], _get_text(element), {start_slot, end_slot} <= aligned_slot_ids
        )
        for element, (start_slot, end_slot) in zip(elements, slot_pairs, strict=True)
        if start_slot in slot_times and end_slot in slot_times
    }


def _read_reference_annotations(
    tier: etree._Element, timed_annotations: dict[str, Annotation]
) -> dict[str, Annotation]:
    """Returns, by id, the reference annotations of `tier` whose parent is in `timed_annotations`.

    Siblings divide their parent's interval evenly, in the order of their `PREVIOUS_ANNOTATION` links.
    """
    successors_by_parent: dict[str, dict[str | None, etree._Element]] = collections.defaultdict(dict)
    for element in tier.iterfind("ANNOTATION/REF_ANNOTATION"):
        successors_by_parent[element.get("ANNOTATION_REF")][element.get("PREVIOUS_ANNOTATION")] = element
    annotations = {}
    for parent_id in successors_by_parent.keys() & timed_annotations.keys():
        parent, successors = timed_annotations[parent_id], successors_by_parent[parent_id]
        siblings: list[etree._Element] = []
        while (element := successors.pop(siblings[-1].get("ANNOTATION_ID") if siblings else None, None)) is not None:
            siblings.append(element)
        duration_seconds = parent.end - parent.start
        has_exact_times = parent.has_exact_times and len(siblings) == 1
        for index, element in enumerate(siblings):
            start = parent.start + duration_seconds * index / len(siblings)
            end = parent.start + duration_seconds * (index + 1) / len(siblings)
            annotations[element.get("ANNOTATION_ID")] = Annotation(start, end, _get_text(element), has_exact_times)
    return annotations
