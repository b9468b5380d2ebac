import pytest

from tests.training.conftest import no_curve  # noqa: F401


@pytest.fixture(autouse=True)
def no_deadlines(monkeypatch):
    """Steps alone bound the experiments and the verdict, so that a busy machine finds the same."""
    for name in ("ending.SECONDS", "preflight.SECONDS", "preflight.THOROUGH_SECONDS"):
        monkeypatch.setattr(f"rlrun.training.{name}", 600.0)
