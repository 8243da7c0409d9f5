"""Reading and writing manifests and the tables that store them."""

import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sslr_jax import SslrError
from sslr_jax.data.sources import list_source
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.data.sources.manifest import write_manifest
from sslr_jax.data.tables import encode_csv, read_table

MANIFEST_TEXT = (
    "path,label,split,signer\na/1.pose,كتاب,train,7\na/2.pose,book,val,Ann\nb/3.pose,book,test,Ann\nb/4.pose,,,\n"
)
DIALECTS = {
    "semicolons": MANIFEST_TEXT.replace(",", ";").encode(),
    "tabs in UTF-16": MANIFEST_TEXT.replace(",", "\t").encode("utf-16"),
    "byte-order mark": MANIFEST_TEXT.encode("utf-8-sig"),
    "CRLF": MANIFEST_TEXT.replace("\n", "\r\n").encode(),
    "CR": MANIFEST_TEXT.replace("\n", "\r").encode(),
    "capitals": MANIFEST_TEXT.replace("path,label", "Path,LABEL").replace("book,test,Ann", "BOOK,Test,ann").encode(),
    "empty rows": MANIFEST_TEXT.replace("\n", "\n,,,\n\n").encode(),
    "title": f"My signs, spring; draft\n\n{MANIFEST_TEXT}".encode(),
    "separator hint": f"sep=;\n{MANIFEST_TEXT.replace(',', ';')}".encode(),
    "spaces": MANIFEST_TEXT.replace(",", " , ").encode(),
    "backslashes": MANIFEST_TEXT.replace("/", "\\").encode(),
    "split alias": MANIFEST_TEXT.replace("val,", "validation,").encode(),
}


def create_workbook():
    workbook = openpyxl.Workbook()
    for line in MANIFEST_TEXT.splitlines():
        workbook.active.append(line.split(","))
    return workbook


def write_and_list(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list_source(str(path)).entries


@pytest.mark.parametrize("dialect", DIALECTS)
def test_read_manifest_returns_same_entries_for_every_dialect(tmp_path, dialect):
    expected = write_and_list(tmp_path / "m.csv", MANIFEST_TEXT)
    assert [(entry.gloss, entry.split) for entry in expected] == [
        ("كتاب", "train"),
        ("book", "val"),
        ("book", "test"),
        ("", ""),
    ]
    assert write_and_list(tmp_path / "m.csv", DIALECTS[dialect]) == expected


def test_read_manifest_reads_workbook(tmp_path):
    workbook = create_workbook()
    workbook.save(tmp_path / "m.xlsx")
    assert list_source(str(tmp_path / "m.xlsx")).entries == write_and_list(tmp_path / "m.csv", MANIFEST_TEXT)


def test_write_manifest_merges_extra_columns_ignoring_case(tmp_path):
    entries = [write_and_list(tmp_path / "m.csv", f"path,{name}\na.pose,{name}\n")[0] for name in ("Notes", "notes")]
    write_manifest(tmp_path / "joined.csv", entries)
    assert [row["notes"] for _, row in read_table(tmp_path / "joined.csv", "path")] == ["Notes", "notes"]


def test_read_manifest_parses_time_formats(tmp_path):
    entries = write_and_list(tmp_path / "m.csv", "path;start;end\na.pose;1,5;1:02.5\na.pose;;3\n")
    assert [(entry.start, entry.end) for entry in entries] == [(1.5, 62.5), (None, 3)]


@pytest.mark.parametrize(("start", "end"), [(None, None), (1.5, None), (0, 2.25), (1e-5, 2)])
def test_write_manifest_round_trips_item_index_and_video_time_range(tmp_path, start, end):
    video = ClipReference(tmp_path / "a.mp4", start=start, end=end)
    entry = ClipReference(tmp_path / "a.npz", "book", item_index=2, video=video)
    write_manifest(tmp_path / "m.csv", [entry])
    assert list_source(str(tmp_path / "m.csv")).entries == [entry]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no column named 'path'"),
        ("path,label\n", "lists no clips"),
        ("where,label\na,b\n", "no column named 'path'"),
        ("path,split\na,holdout\n", "line 2: the split is 'holdout'"),
        ("path,label\n,b\n", "line 2: the path is empty"),
        ("path,label\na,thank, you\n", "line 2: more cells"),
        ('path,label\na,"open\nb,shut\n', "line 2: a quotation mark is never closed"),
        ("path,label,Label\na,b,c\n", "two columns named 'label'"),
        ("path,start,end\na,2,1\n", "line 2: the end"),
        ("path,start\na,soon\n", "line 2: 'soon' is not a time"),
        ("path,label\na,café\n".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_read_manifest_names_file_and_cause_when_invalid(tmp_path, content, message):
    with pytest.raises(SslrError, match=rf"m\.csv.*{message}"):
        write_and_list(tmp_path / "m.csv", content)


@given(st.text("=+-@'\",;aك \n", min_size=1).map(str.strip))
def test_encode_csv_round_trips_and_escapes_formulas(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    content = encode_csv(("label", "path"), [(text, "x")]).decode()
    path.write_text(content, encoding="utf-8")
    assert read_table(path, "path")[0][1]["label"] == text
    assert not content.split("\n", 1)[1].removeprefix('"').startswith(tuple("=+-@"))


def test_read_manifest_ignores_stored_workbook_dimensions(tmp_path):
    workbook = create_workbook()
    workbook.active["XFD50000"].number_format = "0.00"
    workbook.save(tmp_path / "oversized.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "oversized.xlsx") as source,
        zipfile.ZipFile(tmp_path / "stale.xlsx", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"A1:XFD50000", b"A1:B2"))
    for name in ("oversized.xlsx", "stale.xlsx"):
        assert list_source(str(tmp_path / name)).entries == write_and_list(tmp_path / "m.csv", MANIFEST_TEXT)


def test_read_manifest_raises_when_zip_is_not_workbook(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.xlsx", "w") as archive:
        archive.writestr("a.txt", "")
    with pytest.raises(SslrError, match="is not an Excel workbook"):
        list_source(str(tmp_path / "m.xlsx"))


@given(st.text("a\r\n\x0b\x0c\x1c\x85\u2028"))
def test_read_table_keeps_row_when_cell_has_control_characters(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    path.write_bytes(encode_csv(("path", "label"), [(f"a{text}b", "x")]))
    assert [row for _, row in read_table(path, "path")] == [{"path": f"a{text}b", "label": "x"}]
