import numpy as np
import pytest

from keras_ctr.data import add_history
from keras_ctr.datasets import generate_clicks


@pytest.mark.parametrize("rows", [1, 500])
def test_the_log_is_seeded_and_in_time_order(rows):
    log = generate_clicks(rows, seed=3)
    assert len(log) == rows
    assert log["timestamp"].is_monotonic_increasing
    assert log.equals(generate_clicks(rows, seed=3))
    assert not log.equals(generate_clicks(rows, seed=4))


def test_the_planted_effects_are_there():
    log = generate_clicks()
    assert (log.groupby("item_id")[["category", "price", "genres"]].nunique() == 1).all(axis=None)

    rates = log.pivot_table("clicked", "category", "device")
    assert rates.idxmax(axis=1).nunique() == 3  # no device is best for every category

    columns = {"recent": "category"}
    rows = add_history(log, user="user_id", time="timestamp", columns=columns, where="clicked", max_length=3)
    remembered = np.array([row.category in row.recent for row in rows.itertuples()])
    assert rows["clicked"][remembered].mean() > 2 * rows["clicked"][~remembered].mean()


def test_an_empty_log_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        generate_clicks(0)
