import pytest


@pytest.fixture(autouse=True)
def no_curve(request, monkeypatch):
    """Building the figure takes a third of a tiny run. tests/gpu builds one for every kind of run."""
    if not request.node.get_closest_marker("real_pictures"):
        monkeypatch.setattr("rlrun.training.run._draw", lambda *_: None)
