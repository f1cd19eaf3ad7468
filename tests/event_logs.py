"""Small event logs for property tests."""

import pandas as pd
from hypothesis import strategies as st


def logs(min_size=1):
    """Unsorted logs with tied times, anonymous rows and an index that repeats."""
    event = st.tuples(
        st.sampled_from(["a", "b", "c", ""]), st.integers(-2, 6), st.integers(0, 7), st.booleans()
    )
    return st.lists(event, min_size=min_size, max_size=30).map(_to_frame)


def _to_frame(events):
    log = pd.DataFrame(events, columns=["user", "time", "item", "clicked"])
    log["category"] = [f"c{item % 3}" for item in log["item"]]
    log["row"] = range(len(log))
    return log.set_axis(log["row"].to_numpy() % 4)
