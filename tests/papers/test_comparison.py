"""The transfer paper's three pairs of datasets, on synthetic clips in each dataset's layout."""

import json

import jax
import numpy as np
import openpyxl
import pytest

from sslr_jax import Recognizer, SslrError, load_settings
from sslr_jax.data.sources import list_source, synthetic
from sslr_jax.loading import frame_features
from sslr_jax.papers import comparison, iconic
from sslr_jax.storage.run_directory import RunDirectory
from sslr_jax.studies import cost
from sslr_jax.testing import compute_max_difference, convert_to_array, load_run_params, write_clip, write_table
from tests.helpers import format_config_flags, run_sslr, write_video

SMALL_OVERRIDES = {"compare.sizes": "8x8", "train.epochs": 4, "train.batch_size": 4, "input.max_frames": 8}


def generate_takes(glosses, first_sign=0):
    """Returns seven takes of each gloss, as tuples of the gloss's index, the gloss, the take's index and the clip."""
    return [
        (gloss_index, gloss, take, synthetic.generate_clip(first_sign + gloss_index, take))
        for gloss_index, gloss in enumerate(glosses)
        for take in range(7)
    ]


def write_slr500(root):
    glosses = ["头发", "脸", "情况", "前途"]
    for gloss_index, _, take, clip in generate_takes(glosses):
        write_clip(clip, root / f"{gloss_index:03}/P{take:02}_01_01_0._color")
    (root / "gloss_label.txt").write_text("\n".join(glosses), encoding="utf-8")


def write_karsl(root):
    workbook = openpyxl.Workbook()
    workbook.active.append(["SignID", "Sign-Arabic", "Sign-English"])
    for gloss_index, gloss, take, clip in generate_takes(["هيكل عظمي", "جمجة", "مهندس"], 10):
        sign_id = gloss_index + 71
        write_clip(clip, root / f"01/{'train' if take else 'test'}/{sign_id:04}/{take}")
        workbook.active.append([sign_id, gloss, ""] if take == 0 else [])
    workbook.save(root / "KARSL-502_Labels.xlsx")


def write_gsl(root):
    lines = []
    for gloss_index, gloss, take, clip in generate_takes(["ΤΡΩΩ", "ΚΟΙΛΙΑ"]):
        name = f"health1_signer{take}_rep1_glosses/glosses{gloss_index:04}"
        write_clip(clip, root / name)
        lines.append(f"{name}|{gloss}")
    (root / "train_greek_iso.csv").write_text("\n".join(lines), encoding="utf-8")


def write_gloss_directories(root, glosses=("arm", "eat")):
    for _, gloss, take, clip in generate_takes(glosses, 20):
        write_clip(clip, root / gloss / str(take))


def write_lsfb(root):
    rows, names_by_split = [("id", "sign", "signer", "start", "end")], {"train": [], "test": []}
    for _, gloss, take, clip in generate_takes(["ARM", "EAT"], 30):
        arrays = np.split(convert_to_array(clip, "75"), [33, 54], 1)
        for part, array in zip(("pose", "left_hand", "right_hand"), arrays, strict=True):
            (root / "poses" / part).mkdir(parents=True, exist_ok=True)
            np.save(root / "poses" / part / f"{gloss}{take}.npy", array)
        rows.append((f"{gloss}{take}", gloss, take, 0, 1))
        names_by_split["train" if take else "test"].append(f"{gloss}{take}")
    write_table(root / "instances.csv", rows)
    (root / "metadata/splits").mkdir(parents=True)
    for split, names in names_by_split.items():
        (root / f"metadata/splits/{split}.json").write_text(json.dumps(names))


@pytest.mark.parametrize(
    ("pair", "write_source", "write_target", "sides_without_table", "expected_concepts"),
    [
        ("slr500-karsl", write_slr500, write_karsl, [], ["anatomy"]),
        ("gsl-vgt", write_gsl, write_gloss_directories, ["target"], ["anatomy", "food"]),
        ("medslset-lsfb", write_gloss_directories, write_lsfb, ["source", "target"], ["anatomy", "food"]),
    ],
)
def test_comparison_transfers_only_mlp_at_selected_size(
    tmp_path, capsys, pair, write_source, write_target, sides_without_table, expected_concepts
):
    write_source(tmp_path / "source")
    write_target(tmp_path / "target")
    workdir = tmp_path / "run"
    overrides = SMALL_OVERRIDES | {"compare.source": tmp_path / "source", "data.path": tmp_path / "target"}
    if pair == "slr500-karsl":
        overrides["compare.sizes"] = "8x8,12x8"
    command = ["train", f"--config=iconicity:paper,{pair}", f"--workdir={workdir}", *format_config_flags(overrides)]
    if sides_without_table:
        assert run_sslr(*command) == 1
        assert "--config.compare.target_concepts=FILE" in capsys.readouterr().err
    table = write_table(tmp_path / "concepts.csv", [("Concept", "Gloss"), ("Anatomy", "arm"), ("food", "eat")])
    table_flags = format_config_flags({f"compare.{side}_concepts": table for side in sides_without_table})
    assert run_sslr(*command, *table_flags) == 0

    record = json.loads((workdir / "comparison.json").read_text())
    assert record["shared_concepts"] == expected_concepts
    output = capsys.readouterr()
    assert comparison.format_comparison(record) in output.out
    assert "transferred: mlp; new: gru, head" in output.err
    infos = [RunDirectory(workdir / name).read_info() for name in (record["selected"], "source", "transfer")]
    assert len({info.settings.model for info in infos}) == 1
    assert [len(info.glosses) for info in infos] == [2, 2, 2]  # the iconic subsets
    _, source_info, transfer_info = infos
    assert source_info.settings.input.wrist_filter == (pair == "slr500-karsl")
    assert transfer_info.settings.input.wrist_filter == (pair == "gsl-vgt")
    source_params, transfer_params = load_run_params(workdir / "source"), load_run_params(workdir / "transfer")
    assert compute_max_difference(source_params["mlp"], transfer_params["mlp"]) < 1e-3


def test_selection_key_prefers_validation_accuracy_then_earlier_epoch():
    def build_results(top1, epoch):
        return {"val": {"top1": top1}, "test": {"top1": 1 - top1}, "best_epochs": {"top1_epoch": epoch}}

    candidates = [build_results(0.5, 1), build_results(0.8, 30), build_results(0.8, 20)]
    assert max(candidates, key=comparison._get_selection_key) == build_results(0.8, 20)


def test_format_comparison_reports_negative_transfer():
    scratch, transfer = (
        {"val": None, "test": {"top1": top1, "macro_f1": top1, "clips": 10}, "best_epochs": None} for top1 in (0.6, 0.5)
    )
    record = {"selected": "scratch", "shared_concepts": [], "runs": {"scratch": scratch, "transfer": transfer}}
    assert "Transfer hurt: -10.0 points" in comparison.format_comparison(record)


def test_choose_glosses_samples_as_many_non_iconic_as_iconic(tmp_path):
    write_slr500(tmp_path)
    index = list_source(str(tmp_path))
    concepts = iconic.load_concepts(index, "", "compare.source_concepts")
    assert concepts == {"头发": "hair", "脸": "anatomy"}
    assert set(iconic.choose_glosses(index, concepts, "non_iconic", 0)) == {"情况", "前途"}
    assert len(iconic.choose_glosses(index, concepts, "both", 0)) == 4


@pytest.mark.slow
def test_rgb_baseline_trains_and_reuses_cached_features(tmp_path, monkeypatch):
    pytest.importorskip("transformers", reason="installed where the ResNet's weights may be downloaded")
    rng = np.random.default_rng(0)
    stripes = np.tile(np.arange(64) // 4 % 2 * 200, (3, 64, 1)).transpose(1, 2, 0)
    for gloss, image in {"stripes": stripes, "plain": np.zeros_like(stripes)}.items():
        for take in range(5):
            write_video(tmp_path / f"videos/{gloss}/{take}.mp4", [(image + rng.integers(50)).astype(np.uint8)] * 3)
    common_overrides = {"compare.target_glosses": "all", "model.hidden": 8}
    train_overrides = {"train.epochs": 20, "train.learning_rate": 0.003, "train.keep_best": False}
    settings = load_settings(
        "iconicity:resnet", common_overrides | train_overrides | {"data.path": tmp_path / "videos"}
    )
    assert comparison.compare(settings, tmp_path / "run")["runs"]["scratch"]["test"]["top1"] == 1
    recognizer = Recognizer.load(tmp_path / "run/scratch")
    assert recognizer.predict(tmp_path / "videos/plain/0.mp4").gloss == "plain"
    with pytest.raises(SslrError, match="reads pixels"):
        recognizer.predict(synthetic.generate_clip(0, 0))

    monkeypatch.setattr(frame_features, "load_resnet_params", lambda _: pytest.fail("the features were recomputed"))
    monkeypatch.setattr(cost, "_measure_step_time", lambda _: (0, 0))
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    write_slr500(tmp_path / "source")
    write_gloss_directories(tmp_path / "poses", ["plain", "stripes"])
    study_overrides = {
        "data.path": tmp_path / "poses",
        "compare.source": tmp_path / "source",
        "compare.target_videos": tmp_path / "videos",
        "model.width": 8,
        "input.max_frames": settings.input.max_frames,
    }
    flags = format_config_flags(SMALL_OVERRIDES | common_overrides | study_overrides)
    assert run_sslr("study", "transfer_imagenet:paper", "--seeds=1", "--workdir", tmp_path, *flags) == 0
    assert "\nImageNet," in (tmp_path / "transfer_imagenet-paper/top1.csv").read_text()
    assert len(settings.create_preprocessor().open_dataset(settings.data)) == 10
