from itertools import combinations

import numpy as np
from matplotlib.figure import Figure

from rlrun.envs.routing.plot import draw_tours


def test_the_labels_of_a_crowded_centre_do_not_overlap(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.normal(0, 0.04, (28, 2)), rng.uniform(-1, 1, (12, 2))])
    labels = [f"Customer number {node}" for node in range(40)]
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    draw_tours(tmp_path / "tour.png", [points], [range(40)], ["A day"], False, labels)
    texts = figures[0].axes[0].texts
    assert sorted(text.get_text() for text in texts) == sorted(labels)
    assert not any(a.overlaps(b) for a, b in combinations([text.get_window_extent() for text in texts], 2))
