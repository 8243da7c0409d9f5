import os
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[1]


def run_python(code, **overrides):
    """Runs `code` in a new interpreter. A value of None in `overrides` unsets that environment variable."""
    environment = {name: value for name, value in (os.environ | overrides).items() if value is not None}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, cwd=REPOSITORY_ROOT, capture_output=True, text=True
    )


@pytest.mark.slow
def test_each_module_imports_without_prior_imports():
    code = """import importlib, pathlib, sys
for path in sorted(pathlib.Path("sslr_jax").rglob("*.py")):
    for name in [name for name in sys.modules if name.startswith("sslr_jax")]:
        del sys.modules[name]
    importlib.import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))"""
    process = run_python(code)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("path", ["sslr_jax/export/onnx_file.py", "examples/predict_onnx.py", "benchmarks/export.py"])
def test_telemetry_is_disabled_before_onnxruntime_is_imported(path):
    """The import is intercepted, so ONNX Runtime itself never loads."""
    code = f"""import builtins, os, runpy, sys
def intercept_import(name, *args, original_import=builtins.__import__, **kwargs):
    if name == "onnxruntime":
        sys.exit(os.environ.get("ORT_DISABLE_TELEMETRY", "unset"))
    return None if name in ("jax", "numpy", "onnx") else original_import(name, *args, **kwargs)
builtins.__import__ = intercept_import
runpy.run_module({path.removesuffix(".py").replace("/", ".")!r})"""
    assert run_python(code, ORT_DISABLE_TELEMETRY=None).stderr.strip() == "1"
