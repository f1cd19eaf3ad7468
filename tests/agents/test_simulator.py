import numpy as np
import pandas as pd
import pytest

from keras_ctr.agents import NewsSimulator, run_policy
from keras_ctr.agents.comparison import RandomPolicy
from keras_ctr.agents.metrics import DAY, HOUR


def small(seed=0, users=20, days=2):
    return NewsSimulator(users=users, days=days, log_days=1, seed=seed)


def test_a_seed_fixes_the_log_and_the_run():
    first, second, other = small(), small(), small(seed=1)
    pd.testing.assert_frame_equal(first.log, second.log)
    assert not first.log.equals(other.log)
    runs = [run_policy(RandomPolicy(0), news, topic="topic") for news in (first, second)]
    pd.testing.assert_frame_equal(*runs)
    assert runs[0]["time"].is_monotonic_increasing
    assert first.log["timestamp"].max() < DAY <= runs[0]["time"].min() < runs[0]["time"].max() < 3 * DAY


def test_policies_share_a_world():
    worlds = small(), small()
    for seed, news in enumerate(worlds):
        run_policy(RandomPolicy(seed), news)
        news._drift_until(3 * DAY)
    np.testing.assert_array_equal(worlds[0]._taste, worlds[1]._taste)


def test_click_odds_follow_the_documented_sum():
    news = small()
    visit = next(news.visits())
    topic = visit.candidates["topic"].mode()[0]
    items = visit.candidates[visit.candidates["topic"] == topic].head(3)
    articles = items["item_id"].to_numpy()
    number = news._topic[articles[0]]
    expected = (
        -1.8
        + news._taste[visit.user, number]
        + news._trend[number]
        + news._quality[articles]
        + 0.8 * (items["style"] == "bait")
        - 0.5 * items["age_hours"] / 24
        - 0.1 * (news._readers[visit.user].fatigue[number] + np.arange(3))
        - 0.05 * np.arange(3)
    )
    chances = news._click_probabilities(visit, articles)
    np.testing.assert_allclose(np.log(chances / (1 - chances)), expected)

    news.respond(visit, items)
    tired = news._click_probabilities(visit, articles)
    np.testing.assert_allclose(np.log(tired / (1 - tired)), expected - 0.3)


def test_tastes_drift_with_a_memory_of_a_week():
    news = small(users=150)
    before = news._taste.copy()
    news._drift_until(news._hour * HOUR + 7 * DAY)
    assert np.corrcoef(before.ravel(), news._taste.ravel())[0, 1] == pytest.approx(np.exp(-1), abs=0.07)
    assert news._taste.std() == pytest.approx(1, abs=0.07)


def test_bait_wins_more_clicks_a_visit_and_fewer_visits():
    def clicks_showing(style):
        news, clicks = small(users=50, days=6), []
        for visit in news.visits():
            assert visit.candidates["age_hours"].between(0, 72).all()
            clicks.append(news.respond(visit, visit.candidates[visit.candidates["style"] == style].head(6)))
        return clicks

    plain, bait = clicks_showing("plain"), clicks_showing("bait")
    assert np.concatenate(bait).mean() > np.concatenate(plain).mean()
    assert len(plain) > 1.15 * len(bait)


def test_a_fifth_of_the_users_come_after_the_log():
    news = small(days=5)
    assert len(set(run_policy(RandomPolicy(0), news)["user"]) - set(news.log["user_id"])) == 4


def test_misuse_is_refused():
    with pytest.raises(ValueError, match=r"users=1000000000\. Pass a whole number from 1 to 100,000"):
        NewsSimulator(users=10**9)
    news = small()
    visits = news.visits()
    visit = next(visits)
    with pytest.raises(ValueError, match="distinct candidates"):
        news.respond(visit, visit.candidates.iloc[[0, 0]])
    news.respond(visit, visit.candidates.head(2))
    with pytest.raises(ValueError, match="visit is over"):
        news.respond(visit, visit.candidates.head(2))
    next(visits)
    with pytest.raises(ValueError, match="no answer"):
        next(visits)
