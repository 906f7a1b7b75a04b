"""The examples of simulating and fitting reach their results."""

import numpy as np
import pandas as pd
import parameter_recovery
import pytest
import real_decisions
import stroop_decisions
from support.decisions import trials


def test_parameter_recovery(tmp_path):
    truth, found = parameter_recovery.main(tmp_path / "plot.png", 3, 1500, repeats=4096)
    np.testing.assert_allclose(found, truth, rtol=0.12)


def test_a_stroop_network_feeds_a_diffusion(tmp_path):
    means, estimates = stroop_decisions.main(tmp_path / "plot.png")
    assert means.rt.is_monotonic_increasing
    assert means.correct.is_monotonic_decreasing
    assert estimates.to_dict() == pytest.approx(stroop_decisions.TRUTH, rel=0.15)


def test_a_table_like_the_real_one():
    parts = [trials(600, 0.005, rate).assign(stim=name) for name, rate in (("LL", 0.5), ("WL", 2))]
    table = pd.concat(parts).assign(participant_id=0, response=lambda t: 2.0 * t.choice - 1)
    found = real_decisions.fitted(table).parameters.iloc[0]
    np.testing.assert_allclose(found, [0.5, 2, 0.8, 0.3], atol=0.15)
