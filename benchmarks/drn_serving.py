"""How long `recommend` takes over 200 candidates, and whether memory stays flat as users pass.

python -m benchmarks.drn_serving latency
python -m benchmarks.drn_serving memory
"""

import argparse
import re
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import keras_ctr as ctr

CANDIDATES, SLATE, CATALOGUE = 200, 10, 1_000_000


def make_agent(**options: int) -> ctr.agents.DRNAgent:
    """The default network and agent, on two tables of a million rows."""
    schema = ctr.Schema(
        {
            "user_id": ctr.Categorical(hash_bins=1_000_000),
            "device": ctr.Categorical(),
            "item_history": ctr.History(of="item_id", max_length=50),
            "item_id": ctr.Categorical(hash_bins=1_000_000),
            "topic": ctr.Categorical(),
            "age_hours": ctr.Numeric(),
        }
    )
    state, candidates = next(requests(1))
    schema = schema.adapt(candidates.assign(**{name: [value] * CANDIDATES for name, value in state.items()}))
    network = ctr.models.DRN(schema, candidate_columns=["item_id", "topic", "age_hours"])
    return ctr.agents.DRNAgent(network, seed=0, **options)


def requests(count: int) -> Iterator[tuple[dict, pd.DataFrame]]:
    """Generated traffic. Every other request is by a new user, and no two have the same candidates."""
    rng = np.random.default_rng(0)
    topics = np.array([f"topic {number}" for number in range(30)])
    for number in range(count):
        user = f"new {number}" if number % 2 else f"regular {rng.integers(2000)}"
        state = {
            "user_id": user,
            "device": "phone",
            "item_history": rng.integers(CATALOGUE, size=50).tolist(),
        }
        items = rng.integers(CATALOGUE, size=CANDIDATES)
        candidates = {
            "item_id": items,
            "topic": topics[items % 30],
            "age_hours": rng.uniform(0, 72, CANDIDATES),
        }
        yield state, pd.DataFrame(candidates)


def latency(count: int) -> None:
    agent, rng, warm_up = make_agent(), np.random.default_rng(1), 60
    seconds: dict[str, list[float]] = {"recommend": [], "observe": [], "replay step": []}

    def timed(name, call, *arguments, **keywords):
        start = time.perf_counter()
        result = call(*arguments, **keywords)
        if number >= warm_up:
            seconds[name].append(time.perf_counter() - start)
        return result

    for number, (state, candidates) in enumerate(requests(warm_up + count)):
        slate = timed(
            "recommend", agent.recommend, state, candidates, SLATE, user=state["user_id"], time=number
        )
        timed("observe", agent.observe, slate, rng.random(SLATE) < 0.1)
        if number % 20 == 0:
            timed("replay step", agent.replay, 1)
    for name, values in seconds.items():
        median, slow = np.quantile(values, [0.5, 0.95]) * 1000
        print(f"{name}: median {median:.1f} ms, 95th percentile {slow:.1f} ms ({len(values)} calls)")


def resident_megabytes() -> float:
    """Now, on Linux. The peak would hide any growth below what building the tables took."""
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def memory(count: int) -> None:
    agent, rng = make_agent(major_every=200, major_steps=1), np.random.default_rng(1)
    for number, (state, candidates) in enumerate(requests(count), start=1):
        slate = agent.recommend(state, candidates, SLATE, user=state["user_id"], time=number)
        if rng.random() < 0.8:  # the rest never get feedback
            agent.observe(slate, rng.random(SLATE) < 0.1)
        if number % max(count // 10, 1) == 0:
            print(f"{number:>7,} requests: {resident_megabytes():.1f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["latency", "memory"])
    parser.add_argument("--requests", type=int, help="by default 1,000 for latency and 100,000 for memory")
    arguments = parser.parse_args()
    if arguments.measure == "latency":
        latency(arguments.requests or 1000)
    else:
        memory(arguments.requests or 100_000)
