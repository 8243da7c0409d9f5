"""Reading ELAN files as datasets, and writing tiers to them."""

import shutil

import numpy as np
import pytest
import rustling
from lxml import etree

from sslr_jax import SslrError
from sslr_jax.data.elan import document
from sslr_jax.data.elan.document import Annotation
from sslr_jax.data.labels import Provenance
from sslr_jax.data.sources import list_source
from sslr_jax.data.sources.dataset_index import LabelOptions
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.reports import timelines
from sslr_jax.testing import write_clip
from tests.helpers import make_synthetic_recording, write_video

RECORDING = make_synthetic_recording([0, 1, 2])[0]
LINK_TEMPLATE = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/old/{0}" RELATIVE_MEDIA_URL="./{0}" TIME_ORIGIN="{1}"/>'


def write_elan(path, tiers, links=(("story.mp4", 0),), extra_xml=""):
    """Writes an ELAN file and returns its `path`.

    `tiers` maps (name, participant) to (start, end, text) annotations. A time is in milliseconds, or is a string for
    an unaligned slot. `links` has (file name, time origin) pairs.
    """
    times = dict.fromkeys(
        time for annotations in tiers.values() for start, end, _ in annotations for time in (start, end)
    )
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{time}"' + (f' TIME_VALUE="{time}"/>' if isinstance(time, int) else "/>")
        for time in times
    )
    tier_xml = "".join(
        f'<TIER TIER_ID="{name}" PARTICIPANT="{participant}" LINGUISTIC_TYPE_REF="gloss">'
        + "".join(
            f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="{name}{index}" TIME_SLOT_REF1="t{start}" '
            f'TIME_SLOT_REF2="t{end}"><ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>'
            for index, (start, end, text) in enumerate(annotations)
        )
        + "</TIER>"
        for (name, participant), annotations in tiers.items()
    )
    header = f"<HEADER>{''.join(LINK_TEMPLATE.format(*link) for link in links)}</HEADER>"
    path.write_text(
        f"<ANNOTATION_DOCUMENT>{header}<TIME_ORDER>{slots}</TIME_ORDER>{tier_xml}{extra_xml}</ANNOTATION_DOCUMENT>"
    )
    return path


def list_rows(path, **options):
    entries = list_source(str(path), label_options=LabelOptions(**options)).entries
    return [(entry.path.stem, entry.gloss, entry.signer, entry.start, entry.end) for entry in entries]


def test_list_elan_merges_hand_tiers_and_matches_videos_to_signers(tmp_path):
    for name in ("talk_ann", "talk_bo"):
        write_clip(RECORDING, tmp_path / name)
    tiers = {
        ("RightA", "ann"): [(500, 1500, "BOOK"), (2500, 3000, "GO")],
        ("LeftA", "ann"): [(600, 1600, "book"), (2500, 3000, "HOLD")],
        ("RightB", "bo"): [(500, 1500, "YES")],
    }
    write_elan(tmp_path / "talk.eaf", tiers, [("talk_ann.mp4", 0), ("talk_bo.mp4", 1000)])
    assert list_rows(tmp_path, tier="right*, Left*") == [
        ("talk_ann", "BOOK", "ann", 0.5, 1.6),
        ("talk_ann", "GO", "ann", 2.5, 3),
        ("talk_ann", "HOLD", "ann", 2.5, 3),
        ("talk_bo", "YES", "bo", 1.5, 2.5),
    ]
    dataset = open_dataset(str(tmp_path / "talk.eaf"), label_options=LabelOptions(tier="RightB"))
    assert (dataset.clips.get_clip(0).mask == RECORDING.mask[38:62]).all()
    with pytest.raises(SslrError, match=r"several tiers.*'RightA' \(2\), 'LeftA' \(2\), 'RightB' \(1\)"):
        list_rows(tmp_path)


def test_list_elan_infers_times_of_unaligned_slots_and_reference_tiers(tmp_path):
    write_clip(RECORDING, tmp_path / "story")
    reference_tier = (
        '<TIER TIER_ID="English" PARENT_REF="G"><ANNOTATION><REF_ANNOTATION ANNOTATION_ID="e" ANNOTATION_REF="G1">'
        "<ANNOTATION_VALUE>two</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION></TIER>"
    )
    tiers = {("G", "ann"): [(1000, "x", "eins"), ("x", 3000, "zwei"), ("y", "z", "drei")]}
    path = write_elan(tmp_path / "other name.eaf", tiers, extra_xml=reference_tier)
    assert list_rows(path, tier="G") == [("story", "eins", "ann", 1, 2), ("story", "zwei", "ann", 2, 3)]
    assert list_rows(path, tier="english") == [("story", "two", "ann", 2, 3)]
    assert "1 annotations have no time" in " ".join(list_source(str(path), label_options=LabelOptions(tier="G")).notes)


def test_list_elan_names_videos_when_missing_or_ambiguous(tmp_path):
    path = write_elan(tmp_path / "a.eaf", {("G", ""): [(0, 900, "x")]}, [("front.mp4", 0), ("side.mp4", 0)])
    with pytest.raises(SslrError, match=r"front.mp4, side.mp4\) is not here"):
        list_rows(path)
    for name in ("front", "side"):
        write_clip(RECORDING, tmp_path / name)
    with pytest.raises(SslrError, match=r"several videos.*front.mp4, side.mp4"):
        list_rows(path)
    assert list_rows(path, media="Side") == [("side", "x", "", 0, 0.9)]


def test_list_elan_raises_when_signers_overlap_in_one_recording(tmp_path):
    write_clip(RECORDING, tmp_path / "story")
    path = write_elan(tmp_path / "a.eaf", {("A", "ann"): [(0, 900, "x")], ("B", "bo"): [(100, 800, "y")]})
    with pytest.raises(SslrError, match="sign at the same time"):
        list_rows(path, tier="A,B")


def test_list_elan_does_not_fetch_links(tmp_path, http_server):
    served_directory, url, requests = http_server
    write_clip(RECORDING, served_directory / "story")
    path = write_elan(tmp_path / "a.eaf", {("G", ""): [(0, 900, "x")]}, [("story.pose", 0)])
    path.write_text(path.read_text().replace("file:///C:/old", url).replace('"./', f'"{url}/'))
    with pytest.raises(SslrError, match="is not here"):
        list_rows(path)
    assert requests == []


@pytest.mark.parametrize("entity", ['"word"', 'SYSTEM "note.txt"'])
def test_parse_document_rejects_entities(tmp_path, entity):
    path = write_elan(tmp_path / "a.eaf", {("G", ""): [(0, 900, "&e;")]})
    path.write_text(f"<!DOCTYPE ANNOTATION_DOCUMENT [<!ENTITY e {entity}>]>{path.read_text()}")
    with pytest.raises(SslrError, match=r"a\.eaf.*entities"):
        list_rows(path)


NEW_ANNOTATIONS = [
    Annotation(0.5, 1.25, "<Ж> & 本"),
    Annotation(1, 2, "overlaps", provenance=Provenance.MODEL),
    Annotation(2, 3, ""),
]


def read_with_rustling(path):
    [tiers] = rustling.read_elan(path).tiers()
    return {
        name: [(annotation.start_time, annotation.end_time, annotation.value) for annotation in tier.annotations]
        for name, tier in tiers.items()
    }


def find_schema_errors(samples_directory, path):
    schema = etree.XMLSchema(file=samples_directory / "formats/elan/EAFv3.0.xsd")
    schema.validate(etree.parse(path))
    return {error.message for error in schema.error_log}


def test_create_document_is_schema_valid_and_readable_by_rustling(tmp_path, samples_directory):
    output_path = tmp_path / "a.eaf"
    output_path.write_bytes(
        timelines.encode_new_elan_file(
            "added", NEW_ANNOTATIONS, write_clip(RECORDING, tmp_path / "my story"), output_path
        )
    )
    assert not find_schema_errors(samples_directory, output_path)
    assert read_with_rustling(output_path) == {
        "added": [(500, 1250, "<Ж> & 本"), (2000, 3000, "")],
        "added 2": [(1000, 2000, "overlaps")],
        "added 2 unconfirmed": [(1000, 2000, "model: overlaps")],
    }
    assert list_rows(output_path, tier="added")[0] == ("my story", "<Ж> & 本", "", 0.5, 1.25)


def test_add_tier_inserts_time_slots_before_first_later_slot(tmp_path):
    original_path = write_elan(tmp_path / "a.eaf", {("G", ""): [(500, "x", "a"), ("x", 1500, "b"), (2500, 2600, "c")]})
    slots = etree.fromstring(
        timelines.encode_extended_elan_file("added", NEW_ANNOTATIONS, original_path, 0, original_path)
    ).iter("TIME_SLOT")
    times = [int(slot.get("TIME_VALUE", -1)) for slot in slots]
    assert times == [500, -1, 500, 1000, 1250, 1500, 2000, 2000, 2500, 2600, 3000]


def test_create_document_does_not_percent_encode_media_url(tmp_path):
    video = write_video(tmp_path / "my café.mp4", [np.zeros((16, 16, 3), np.uint8)])
    root = etree.fromstring(timelines.encode_new_elan_file("added", NEW_ANNOTATIONS, video, tmp_path / "a.eaf"))
    assert root.find("HEADER/MEDIA_DESCRIPTOR").get("MEDIA_URL").endswith("/my café.mp4")


def test_writers_accept_gloss_with_blank_line_or_noncharacter(tmp_path):
    annotations = [Annotation(0, 1, "a\n\nb\uffff\x00", provenance=Provenance.MODEL)]
    assert timelines.encode_subtitles(annotations).decode().endswith("00:00:01.000\na b\uffff\x00\n")
    output_path = tmp_path / "a.eaf"
    output_path.write_bytes(
        timelines.encode_new_elan_file("added", annotations, write_clip(RECORDING, tmp_path / "story"), output_path)
    )
    assert list_source(str(output_path)).entries[0].model_gloss == "a\n\nb\ufffd\ufffd"


@pytest.mark.parametrize(
    "name",
    ["dgs/gold_label", "elan/komi-2.8", "elan/mpi-example-2.3", "elan/ngt-two-hands-2.6", "elan/rsl-dictionary-3.0"],
)
def test_add_tier_preserves_content_of_real_file(tmp_path, samples_directory, name):
    def list_elements(path):
        return [
            (element.tag, dict(element.attrib), (element.text or "").strip())
            for element in etree.parse(path).iter("*")
            if element.get("NAME") != "lastUsedAnnotationId"
        ]

    original_path, output_path = tmp_path / "original.eaf", tmp_path / "new.eaf"
    shutil.copy(samples_directory / f"formats/{name}.eaf", original_path)
    output_path.write_bytes(
        timelines.encode_extended_elan_file("added", NEW_ANNOTATIONS, original_path, 0, output_path)
    )
    output_elements = iter(list_elements(output_path))  # `in` consumes it, so the order is checked too
    assert all(element in output_elements for element in list_elements(original_path))
    assert find_schema_errors(samples_directory, output_path) == find_schema_errors(samples_directory, original_path)
    rustling_tiers = read_with_rustling(output_path)
    assert rustling_tiers["added"][0] == (500, 1250, "<Ж> & 本")
    for tier in document.read_tiers(document.parse_document(original_path)):
        exact_annotations = {
            (round(1000 * annotation.start), round(1000 * annotation.end), annotation.text)
            for annotation in tier.annotations
            if annotation.has_exact_times
        }
        assert exact_annotations <= {(start, end, text.strip()) for start, end, text in rustling_tiers[tier.name]}
