import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

from sslr_jax import trace_cache
from sslr_jax.trace_cache import jit_with_trace_cache


def test_trace_is_reused_only_if_intact_and_for_the_same_function_and_shapes(tmp_path):
    traced_calls = []

    def multiply_ones(factor, length):
        def multiply(tree):
            traced_calls.append((factor, length))
            return [factor * tree["values"]]

        return jit_with_trace_cache(multiply, (tmp_path, factor))({"values": np.ones(length)})[0].tolist()

    assert [multiply_ones(*call) for call in ((2, 1), (2, 1), (3, 1), (2, 2))] == [[2], [2], [3], [2, 2]]
    assert traced_calls == [(2, 1), (3, 1), (2, 2)]
    for path in Path(jax.config.jax_compilation_cache_dir).glob("trace-*"):
        if path.stat().st_size < 5000:
            path.write_bytes(path.read_bytes()[:-9])
    assert multiply_ones(2, 1) == [2]
    assert len(traced_calls) == 4


def test_trace_is_not_stored_after_the_sources_changed(tmp_path, monkeypatch):
    def multiply_one(factor):
        return jit_with_trace_cache(lambda x: [factor * x], tmp_path)(np.ones(1))[0].tolist()

    with monkeypatch.context() as patch:
        patch.setattr(trace_cache, "IMPORT_STAMP", "of the sources before an upgrade")
        assert multiply_one(2) == [2]
    assert multiply_one(3) == [3]


def test_truncated_compiled_program_is_written_again(tmp_path, monkeypatch):
    monkeypatch.setenv("SSLR_CACHE", str(tmp_path))
    code = """import jax, pathlib, sys
from sslr_jax import runtime
runtime.tune_process()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
def double(x):
    return 2 * x
jax.jit(double)(1.0)
[entry] = pathlib.Path(sys.argv[1]).glob("compiled/jit_double-*")
entry.write_bytes(entry.read_bytes()[:100])
jax.clear_caches()
jax.jit(double)(1.0)
print(entry.stat().st_size)"""
    process = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=True)
    assert int(process.stdout) > 100
    assert "Warning" not in process.stderr
