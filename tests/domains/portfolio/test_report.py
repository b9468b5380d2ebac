import numpy as np
import pytest

from rlrun.domains.portfolio import report
from rlrun.domains.portfolio.accounts import Day


@pytest.mark.real_pictures
def test_dollar_signs_in_a_file_name_are_no_formula(tmp_path):
    dates = np.array(["2024-01-11", "2024-01-12"], dtype="datetime64[D]")
    histories = {name: [Day(0.01, 1.0, 1.0)] for name in report.LABELS}
    report.plot_equity(tmp_path / "equity.png", "Test period (US$_and_HK$.csv)", dates, histories)
    assert (tmp_path / "equity.png").read_bytes().startswith(b"\x89PNG")
