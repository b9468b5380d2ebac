import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test

from rlrun.domains.portfolio.accounts import Accounts, Day, equal_weights
from rlrun.domains.portfolio.env import CONTROLLER, TradingEnv
from rlrun.domains.portfolio.market import FEATURES, STALE_DAYS, Market, generate_prices
from rlrun.domains.portfolio.periods import split_days
from rlrun.domains.portfolio.prices import Prices
from rlrun.domains.portfolio.report import periods_per_year, summarise
from rlrun.errors import UsageError

NAN = np.nan


def market_of(closes):
    closes = np.array(closes, dtype=float)
    dates = np.busday_offset("2024-01-01", np.arange(len(closes)))
    return Market.of(Prices(dates, tuple("ABCD"[: closes.shape[1]]), closes))


def env_of(closes, cost=0.01):
    return TradingEnv(market_of(closes), range(len(closes) - 1), cost)


def play(env, seed=0):
    """Observations and rewards under random actions that do not depend on who is present."""
    rng = np.random.default_rng(seed)
    steps = [(env.reset(seed=seed)[0], {})]
    while env.agents:
        actions = {name: rng.uniform(-0.2, 1.2, env.action_space(name).shape) for name in env.possible_agents}
        steps.append(env.step({name: actions[name] for name in env.agents})[:2])
    return steps


def test_a_sequential_day_shows_traders_todays_shares_and_earns_the_same():
    market = market_of([[100, 50], [110, 45], [99, 54]])
    at_once, in_turn = TradingEnv(market, range(2), 0.01), TradingEnv(market, range(2), 0.01, sequential=True)
    at_once.reset(seed=0)
    in_turn.reset(seed=0)
    scores, holds = {CONTROLLER: np.log([2, 1, 1]) / 3}, {"A": [1.0], "B": [0.5]}
    for _ in range(2):
        assert in_turn.agents == [CONTROLLER]
        seen, *_ = in_turn.step(scores)
        assert in_turn.agents == ["A", "B"]
        assert [seen["A"][-2], seen["B"][-2]] == pytest.approx([2 * 0.5, 2 * 0.25])
        assert in_turn.step(holds)[1:4] == at_once.step(scores | holds)[1:4]
    assert not in_turn.agents
    np.testing.assert_allclose(in_turn.holdings[0], [[0.5, 0.25], [0.5, 0.125]])


def test_accounts_match_a_hand_worked_example():
    env = env_of([[100, 50], [110, 45], [99, 54]])
    env.reset(seed=0)
    thirds = np.zeros(3)

    # Of 300, each agent gets 100. A buys 100 and B 50, which costs 1.5, or 0.5% of everything.
    # A gains 10 and B loses 5, so 300 becomes 305 less that 0.5%.
    seen, rewards, *_ = env.step({CONTROLLER: thirds, "A": [1.0], "B": [0.5]})
    assert rewards == pytest.approx(
        {CONTROLLER: math.log(305 / 300 * 0.995), "A": 1.1 * 0.99 - 1, "B": 0.95 * 0.995 - 1}
    )
    assert seen["B"][-2:] == pytest.approx([2 / 3, 45 / 95])

    # Of 305, A holds 110 and B 45. A sells out; B buys up to its third, and then gains 20%.
    _, rewards, _, truncated, _ = env.step({CONTROLLER: thirds, "A": [0.0], "B": [1.0]})
    turnover = (110 + 305 / 3 - 45) / 305
    assert rewards == pytest.approx(
        {
            CONTROLLER: math.log((1 + 0.2 / 3) * (1 - 0.01 * turnover)),
            "A": -0.01,
            "B": 1.2 * (1 - 0.01 * 50 / 95) - 1,
        }
    )
    assert [day.turnover for day in env.history] == pytest.approx([0.5, turnover])
    assert all(truncated.values()) and not env.agents


def test_equal_weights_take_in_a_late_listing():
    days = equal_weights(market_of([[10, NAN], [11, 20], [11, 30]]), range(2), cost=0.01)
    np.testing.assert_allclose(days, [(math.log(1.1 * 0.99), 1, 1), (math.log(1.25 * 0.99), 1, 1)])


def test_a_holding_is_stuck_in_a_gap_and_takes_the_move_across_it():
    accounts = Accounts(market_of([[10, 10], [NAN, 10], [5, 10]]), cost=0.0)
    assert accounts.trade(0, np.array([0.5, 0.5])).log_return == 0
    assert accounts.trade(1, np.array([0.0, 1.0])) == pytest.approx((math.log(0.75), 0, 1))


def test_a_delisted_asset_is_sold_at_its_last_price():
    market = market_of([[10, 10]] + [[NAN, 10]] * (STALE_DAYS + 2))
    days = equal_weights(market, range(STALE_DAYS + 2), cost=0.0)
    assert [day.turnover for day in days] == [1] + [0] * STALE_DAYS + [1]
    assert not any(day.log_return for day in days)


def test_an_agent_joins_on_its_first_price():
    steps = play(env_of([[1, NAN], [2, NAN], [3, 7], [4, 8]]))
    assert ["B" in seen for seen, _ in steps] == [False, False, True, True]
    assert steps[2][1]["B"] == 0


@pytest.mark.filterwarnings("error")
def test_it_follows_the_pettingzoo_api():
    parallel_api_test(env_of([[1, NAN], [2, NAN], [NAN, 7], [4, 8], [4, NAN]]))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6), today=st.integers(0, 38), holes=st.sampled_from([0, 0.3, 0.9]))
def test_future_prices_change_no_earlier_observation_or_reward(seed, today, holes):
    rng = np.random.default_rng(seed)
    closes, other = (generate_prices(3, 40, 0.5, seed + shift).closes for shift in (0, 1))
    closes[rng.random(closes.shape) < holes] = NAN
    other[rng.random(closes.shape) < 0.3] = NAN
    other[: today + 1] = closes[: today + 1]
    env = env_of(closes)
    before, after = play(env, seed), play(env_of(other), seed)
    np.testing.assert_equal(before[: today + 1], after[: today + 1])
    assert all(0 <= day.invested <= 1 + 1e-12 for day in env.history)
    assert all(np.isfinite(obs).all() for seen, _ in before for obs in seen.values())


def test_an_episode_depends_on_its_seed_and_actions_alone():
    env = TradingEnv(Market.of(generate_prices(2, 200, 0.3, 0)), range(150), 0.001, episode_days=5)
    first, other, again = play(env, 1), play(env, 2), play(env, 1)
    np.testing.assert_equal(first, again)
    assert len(first) == 6 and not np.array_equal(first[0][0][CONTROLLER], other[0][0][CONTROLLER])


@pytest.mark.parametrize(("signal", "low", "high"), [(0.25, 0.1, 0.2), (0.0, -0.015, 0.015)])
def test_the_trend_predicts_only_when_a_signal_is_planted(signal, low, high):
    market = Market.of(generate_prices(14, 3000, signal, 0))
    trend = market.features[:-1, :, FEATURES.index("trend")]
    assert low < np.corrcoef(trend.ravel(), market.returns[1:].ravel())[0, 1] < high


def test_periods_share_no_return():
    dates = np.datetime64("2020-01-01") + np.arange(101)
    assert list(split_days(dates).values()) == [range(70), range(70, 85), range(85, 100)]
    periods = split_days(dates, "2020-02-01", "2020-03-01")
    assert str(dates[periods["train"][-1] + 1]) == "2020-01-31"
    assert str(dates[periods["test"][0] + 1]) == "2020-03-01"


@pytest.mark.parametrize(
    ("days", "starts", "message"),
    [
        (6, (None, None), "At least 7 days"),
        (99, ("2020-03-01", "2020-02-01"), "validation period is too short"),
        (99, (None, "2031-01-01"), "test period is too short"),
        (99, ("01/02/2020", None), "not a date like"),
        (99, (None, "20200301"), "not a date like"),
    ],
)
def test_impossible_splits_are_refused(days, starts, message):
    with pytest.raises(UsageError, match=message):
        split_days(np.datetime64("2020-01-01") + np.arange(days), *starts)


def test_report_figures_match_hand_worked_values():
    history = [Day(math.log(1.1), 1.0, 1.0), Day(math.log(0.8), 0.2, 0.5), Day(math.log(1.25), 0.0, 0.0)]
    # The returns 0.1, -0.2 and 0.25 have a mean of 0.05 and a sample variance of 0.0525.
    expected = {"total_return": 0.1, "max_drawdown": 0.2, "turnover": 0.4, "invested": 0.5}
    assert summarise(history, 252) == pytest.approx(expected | {"sharpe": 0.05 * math.sqrt(252 / 0.0525)})
    assert summarise([Day(0.0, 0.0, 0.0)] * 3, 252)["sharpe"] is None


def test_the_year_follows_the_spacing_of_the_prices():
    start = np.datetime64("2020-01-01")
    calendars = [np.busday_offset(start, range(50)), *(start + step * np.arange(50) for step in (1, 7, 31))]
    assert [periods_per_year(dates) for dates in calendars] == [252, 365, 52, 12]
