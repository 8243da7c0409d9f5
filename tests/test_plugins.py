"""The extension points, through `examples/plugin` and through plug-ins that break their contracts."""

import json
import re
import shutil
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors

import sslr_jax
from sslr_jax import Callback, Recognizer, Settings, SslrError, load_settings, registry, train
from sslr_jax import extensions as ext
from sslr_jax.data.sources import synthetic
from sslr_jax.testing import compute_max_difference, load_run_params, write_clip
from sslr_jax.training.job import TrainingJob
from tests.helpers import (
    NO_AUGMENTATION,
    TINY_OVERRIDES,
    TINY_SETTINGS,
    format_config_flags,
    run_sslr,
    unregister_plugins,
)

pytestmark = pytest.mark.usefixtures("isolated_registries")

PLUGIN = Path(__file__).parents[1] / "examples/plugin/plugin.py"
OVERRIDES = TINY_OVERRIDES | {"model.kernel_size": 3, "ssl.min_confidence": 0.6, "augment.max_drift": 0.2}
OVERRIDES |= NO_AUGMENTATION | {"augment.operations": "drift", "train.mirror_pairs": ""}
# The cheapest preprocessing to compile.
RAW_SETTINGS = TINY_SETTINGS.updated(
    {"input.kind": "raw", "input.normalize": False, "input.max_frames": 8, "augment.operations": ""}
    | {"model.kind": "mlp_gru", "train.optimizer": "sgd", "train.steps": 3, "ssl.steps": 3, "ssl.cycles": 1}
)


@pytest.fixture(scope="module")
def plugin_run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("plugin") / "run"
    assert run_sslr("train", "--config", PLUGIN, "--workdir", workdir, *format_config_flags(OVERRIDES)) == 0
    unregister_plugins()
    return workdir


def install_entry_point(directory, monkeypatch, module_name):
    """Makes `directory` look like a site-packages in which a package declares `module_name` as its plug-in."""
    metadata_directory = directory / "my_plugin-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: my-plugin\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(f"[sslr_jax.plugins]\nmine = {module_name}\n")
    monkeypatch.syspath_prepend(directory)
    monkeypatch.delitem(sys.modules, module_name, raising=False)


def test_example_imports_only_public_modules():
    assert set(re.findall(r"from (sslr_jax\S*) import", PLUGIN.read_text())) == {"sslr_jax", "sslr_jax.config"}


def test_example_trains_and_records_its_options(plugin_run):
    config = json.loads((plugin_run / "run.json").read_text())["config"]
    assert config["model"]["kernel_size"] == 3
    assert config["ssl"]["min_confidence"] == 0.6
    assert config["ssl"]["entropy_weight"] == 0.1
    assert config["augment"]["max_drift"] == 0.2
    assert load_run_params(plugin_run)["convolution"]["kernel"].shape == (3, 24, 24)
    results = json.loads((plugin_run / "results.json").read_text())
    assert results["cycles"][-1]["adopted"] > 0
    assert results["test"]["top1"] > 0.5


def test_example_resumes_exactly(plugin_run, tmp_path):
    class Interrupter(Callback):
        def on_metrics(self, step, metrics):
            if step == 80:
                raise KeyboardInterrupt

    settings = load_settings(PLUGIN, OVERRIDES)
    with pytest.raises(KeyboardInterrupt):
        train(settings, tmp_path, [Interrupter()])
    train(settings, tmp_path)
    assert compute_max_difference(load_run_params(tmp_path), load_run_params(plugin_run)) == 0
    with pytest.raises(SslrError, match=r"ssl\.min_confidence was 0\.6, is 0\.9"):
        train(settings.updated({"ssl.min_confidence": 0.9}), tmp_path)


def test_predict_needs_the_plugin_and_says_so(plugin_run, tmp_path, capsys):
    clip = write_clip(synthetic.generate_clip(2, 99), tmp_path / "clip")
    assert run_sslr("predict", plugin_run, clip) == 1
    assert re.search(r"model\.safetensors: model\.kind names 'tcn'.*--plugin FILE", capsys.readouterr().err)
    assert run_sslr("predict", plugin_run, clip, "--json", "--plugin", PLUGIN) == 0
    assert json.loads(capsys.readouterr().out)["predictions"][0]["gloss"] == "sign-2"


@pytest.mark.slow
def test_example_exports_to_onnx(plugin_run, tmp_path):
    """The export refuses to write a file that disagrees with `predict`."""
    assert run_sslr("export", plugin_run, tmp_path / "model.onnx", "--plugin", PLUGIN) == 0
    assert (tmp_path / "model.onnx").exists()


def test_model_file_names_only_the_model_plugin(plugin_run):
    with safetensors.safe_open(plugin_run / "model.safetensors", "np") as file:
        record = file.metadata()["sslr_jax"]
    assert json.loads(record)["config"]["model"]["kind"] == "tcn"
    assert not re.search("drift|min_entropy|plugin", record)


def test_stored_name_is_never_imported(plugin_run, tmp_path, monkeypatch):
    (tmp_path / "tcn.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SslrError, match="names 'tcn'"):
        Recognizer.load(plugin_run)


def test_entry_point_is_loaded_only_for_an_unknown_name(plugin_run, tmp_path, monkeypatch):
    shutil.copy(PLUGIN, tmp_path / "installed_plugin.py")
    install_entry_point(tmp_path, monkeypatch, "installed_plugin")
    Recognizer.load("base")
    assert "installed_plugin" not in sys.modules
    assert Recognizer.load(plugin_run).model.network.architecture.kernel_size == 3
    assert sslr_jax.list_models() == ["signnet", "spoter", "mlp_gru", "tcn"]


def test_broken_entry_point_is_named(tmp_path, monkeypatch):
    install_entry_point(tmp_path, monkeypatch, "absent_module")
    with pytest.raises(SslrError, match=r"plug-in mine \(absent_module\) failed to load \(ModuleNotFoundError"):
        Settings().updated({"model.kind": "tcn"})


def test_edited_plugin_source_is_not_served_from_the_trace_cache(plugin_run, tmp_path):
    def embed_with_source(source):
        (tmp_path / "plugin.py").write_text(source)
        registry.load_plugin_file(tmp_path / "plugin.py")
        return Recognizer.load(plugin_run).embed(synthetic.generate_clip(0, 99))

    original = embed_with_source(PLUGIN.read_text())
    edited = embed_with_source(PLUGIN.read_text().replace("return logits, embeddings", "return logits, -embeddings"))
    np.testing.assert_allclose(edited, -original, atol=1e-6)


@pytest.mark.parametrize("worker_count", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_study_compares_plugin_algorithm_with_builtin(tmp_path, worker_count):
    changes = RAW_SETTINGS.get_choices() | {"ssl.min_confidence": 0.0}
    (tmp_path / "rules.py").write_text(f"""
from sslr_jax import Study

def get_config():
    rules = {{"plugin": {{"ssl.rule": "min_entropy"}}, "paper": {{"ssl.rule": "algorithm1"}}}}
    return Study("Rules", {{"Rule": rules}}, changes={changes!r}, seeds=1)
""")
    arguments = tmp_path / "rules.py", "--workdir", tmp_path, "--workers", worker_count, "--plugin", PLUGIN
    assert run_sslr("study", *arguments) == 0
    ssl_by_run = {
        path.parent: json.loads(path.read_text())["config"]["ssl"] for path in tmp_path.glob("runs/*/run.json")
    }
    assert {ssl["rule"]: ssl.get("min_confidence") for ssl in ssl_by_run.values()} == {
        "min_entropy": 0,
        "algorithm1": None,
    }
    assert all((run / "results.json").exists() for run in ssl_by_run)


def test_option_is_parsed_by_its_type():
    @ext.register_ssl_algorithm("typed")
    class Typed(ext.SslAlgorithm):
        offset: float = 0.0
        sizes: tuple[int, ...] = (1,)
        ratio: ext.Fraction = 0.5
        cycles: int = 2

        def select_pseudo_labels(self, state, context):
            return None

    settings = Settings().updated({"ssl.rule": "typed", "ssl.offset": "-1.5", "ssl.sizes": "2, 4"})
    algorithm = settings.create_ssl_algorithm()
    assert algorithm.offset == settings.ssl.offset == -1.5
    assert algorithm.sizes == (2, 4)
    assert settings.ssl.cycles == 2
    with pytest.raises(SslrError, match=r"ssl\.ratio is '1', expected a number of at least 0 and below 1"):
        settings.updated({"ssl.ratio": "1"})
    with pytest.raises(SslrError, match=r"no config key ssl\.ofset\. Did you mean ssl\.offset"):
        settings.updated({"ssl.ofset": 1})


def test_option_of_unselected_plugin_applies_once_it_is_selected():
    settings = load_settings(PLUGIN, {"ssl.min_confidence": 0.9}).updated({"ssl.rule": "balanced"})
    assert "ssl.min_confidence" not in settings.to_flat_dict()
    assert settings.updated({"ssl.rule": "min_entropy"}).ssl.min_confidence == 0.9


def test_registration_refuses_a_builtin_name_and_a_wrong_base():
    with pytest.raises(SslrError, match=r"registers 'balanced' for ssl\.rule, but .*balanced\.py has registered"):
        ext.register_ssl_algorithm("balanced")(type("Mine", (ext.SslAlgorithm,), {"compute_loss": print}))
    with pytest.raises(SslrError, match="lacks the method select_pseudo_labels or compute_loss"):
        ext.register_ssl_algorithm("misspelt")(type("Mine", (ext.SslAlgorithm,), {"compute_losses": print}))
    with pytest.raises(SslrError, match=r"expected a subclass of sslr_jax\.extensions\.Architecture"):
        ext.register_model("dense")(nn.Dense)
    with pytest.raises(SslrError, match="lacks the method build_module"):
        ext.register_model("empty")(type("Empty", (ext.Architecture,), {}))
    with pytest.raises(SslrError, match="Call the decorator with a name"):
        ext.register_model(nn.Dense)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (
            {"__annotations__": {"probability": float}, "probability": 0.5},
            "Rename it, for example to 'mine_probability'",
        ),
        ({"__annotations__": {"noise": float}, "noise": 0.5}, "its option 'noise' has the name of another setting"),
        ({"__annotations__": {"size": int}}, r"Mine\.size has no default"),
        ({"__annotations__": {"size": dict}, "size": {}}, r"Mine\.size has the type <class 'dict'>, expected bool"),
        ({"__annotations__": {"size": int}, "size": 0.5}, r"Mine\.size is 0\.5, expected a whole number"),
    ],
)
def test_registration_refuses_a_bad_option(attributes, message):
    with pytest.raises(SslrError, match=message):
        ext.register_augmentation("mine")(type("Mine", (ext.Augmentation,), {"apply": lambda *_: None, **attributes}))


@pytest.mark.parametrize(
    ("compute_outputs", "message"),
    [
        (lambda x: nn.Dense(4, name="head")(x), r"returned shapes \(1, 4\), expected a tuple of logits"),
        (lambda x: (nn.Dense(5, name="head")(x), x), r"expected a tuple of logits \(1, 4\)"),
        (lambda x: (nn.Dense(4)(x), x), "has no part named 'head'"),
        (lambda x: (nn.Dense(4, name="head")(x), nn.BatchNorm(False)(x)), "variable collection 'batch_stats'"),
    ],
)
def test_module_that_breaks_the_contract_is_refused(compute_outputs, message):
    class Module(nn.Module):
        @nn.compact
        def __call__(self, features, frame_mask, rng):
            return compute_outputs(features.mean(1))

    @ext.register_model("broken")
    class Broken(ext.Architecture):
        def build_module(self, input_spec, class_count):
            return Module()

    with pytest.raises(SslrError, match=message):
        TrainingJob(RAW_SETTINGS.updated({"model.kind": "broken"})).create_trainer()


@pytest.mark.parametrize(
    ("method_name", "method", "message"),
    [
        ("select_pseudo_labels", lambda _, state, __: state.labels, "returned a ndarray, expected a PseudoLabelState"),
        (
            "select_pseudo_labels",
            lambda _, state, __: state.replace_labels(state.labels + 5, state.confidences, 1),
            "label 4",
        ),
        ("select_pseudo_labels", lambda _, state, __: state.replace_labels(state.labels, 1.0, 1), r"as float32\[\]"),
        ("compute_loss", lambda *_: jnp.zeros(()), r"returned shape \(\), expected \(8,\)"),
    ],
)
def test_algorithm_that_breaks_the_contract_is_refused(method_name, method, message):
    ext.register_ssl_algorithm("broken")(type("Broken", (ext.SslAlgorithm,), {method_name: method}))
    with pytest.raises(SslrError, match=message):
        TrainingJob(RAW_SETTINGS.updated({"ssl.rule": "broken"})).create_trainer().run()


def test_step_state_is_updated_in_each_step_and_resumes(tmp_path):
    @ext.register_ssl_algorithm("teacher")
    class Teacher(ext.SslAlgorithm):
        def init_step_state(self, params):
            return {"teacher": params, "step_count": jnp.zeros((), int)}

        def update_step_state(self, step_state, params):
            teacher = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, step_state["teacher"], params)
            return {"teacher": teacher, "step_count": step_state["step_count"] + 1}

        def compute_loss(self, context):
            return context.compute_cross_entropy(context.predict(context.step_state["teacher"]).logits.argmax(1))

    class Interrupter(Callback):
        def on_metrics(self, step, metrics):
            if step == 40:
                raise KeyboardInterrupt

    settings = RAW_SETTINGS.updated({"ssl.rule": "teacher", "train.steps": 45, "train.checkpoint_seconds": 0})
    trainer = TrainingJob(settings).create_trainer()
    expected_params = trainer.run()
    assert trainer.create_snapshot().train_state.step_state["step_count"] == 45
    with pytest.raises(KeyboardInterrupt):
        train(settings, tmp_path, [Interrupter()])
    assert train(settings, tmp_path)["cycles"] == []
    assert compute_max_difference(load_run_params(tmp_path), expected_params) == 0
