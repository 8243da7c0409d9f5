import jax
import pytest

from sslr_jax.studies import cost


@pytest.fixture(autouse=True)
def avoid_recompilation(monkeypatch):
    """Stubs the estimate's timing, and keeps compiled programs between runs. `monkeypatch.undo()` restores both."""
    monkeypatch.setattr(cost, "_measure_step_time", lambda _: (0, 0))
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
