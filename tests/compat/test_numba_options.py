from numba import njit
from numba.core.cpu import CPUTargetOptions

from rlrun.compat.numba_options import search_options


def test_the_private_switch_is_left_out_once_numba_drops_it(monkeypatch):
    assert search_options()["_nrt"] is False
    monkeypatch.delattr(next(cls for cls in CPUTargetOptions.__mro__ if "_nrt" in vars(cls)), "_nrt")
    assert "_nrt" not in search_options()
    assert njit(**search_options())(lambda x: x + 1)(1) == 2
