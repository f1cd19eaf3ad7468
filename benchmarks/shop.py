"""What a shop's recommender costs after its first training.

python -m benchmarks.shop serving    # 100,000 generated items: one user's request, and 20,000 users' lists
python -m benchmarks.shop updates    # five updates on Amazon Beauty, beside training afresh
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import keras_ctr as ctr
from benchmarks.commands import keras_ctr
from benchmarks.next_items import beauty
from benchmarks.recommending import KEYS

_ITEMS, _USERS, _UPDATES = 100_000, 20_000, 5


def serving(folder: Path) -> None:
    from keras_ctr.export.lists import Filters, without_events
    from keras_ctr.export.servable import Servable

    if not (run := folder / "large").exists():
        orders, items = ctr.datasets.generate_orders(20 * _ITEMS, users=5 * _USERS)
        # Every item is bought once by someone, and the others' orders are left out to save time.
        orders = orders[(orders["user_id"].str[1:].astype(int) < _USERS) | ~orders["item_id"].duplicated()]
        orders.to_parquet(folder / "orders.parquet")
        items[["item_id", "category", "price"]].to_parquet(folder / "items.parquet")
        tables = [folder / "orders.parquet", "--join", folder / "items.parquet"]
        keras_ctr("train", *tables, *KEYS, "--epochs", 2, "--out", run, "--force")
    servable = Servable(ctr.Run.load(run).export(folder / "export", force=True))
    narrow = Filters(where={"category": ["c1", "c2"]}, deny=["i1"], at_most={"category": 5})
    for name, filters in {"no filter": Filters(), "where, deny and at_most": narrow}.items():
        times = []
        for user in range(300):
            request = without_events(np.array([f"u{user}"], object)) | filters.request(["category"])
            started = time.perf_counter()
            servable.run("top_k", request)
            times.append(1000 * (time.perf_counter() - started))
        print("{}: median {:.1f} ms, 99th percentile {:.1f} ms".format(name, *np.percentile(times, [50, 99])))
    users = [
        f"--users=u{first}" + "".join(f",u{first + n}" for n in range(1, 1000))
        for first in range(0, _USERS, 1000)
    ]
    ran = keras_ctr("recommend", run, *users, "--out", folder / "top.parquet")
    print(f"recommend for {_USERS:,} users: {ran.seconds:.0f} s, {ran.cpu_seconds:.0f} CPU s")


def updates(folder: Path) -> None:
    """Each update brings a fiftieth of the events. The twentieth that follows measures the lists."""
    split = beauty()
    events = split.past.sort_values("timestamp", kind="stable")
    ends = [round(share * len(events)) for share in np.linspace(0.85, 0.95, _UPDATES + 1)]
    files = {
        "first": events[: ends[0]],
        "all": events[: ends[-1]],
        "later": events[ends[-1] :],
        "items": split.items,
    }
    files |= {f"new{n}": events[ends[n] : ends[n + 1]] for n in range(_UPDATES)}
    path = {name: folder / f"{name}.parquet" for name in files}
    for name, table in files.items():
        table.to_parquet(path[name])

    def report(name: str, run: Path, seconds: float) -> None:
        figures = json.loads(
            keras_ctr("evaluate", run, path["later"], "--earlier", path["all"], "--top", 10).printed
        )
        print(f"{name}: NDCG {figures['auto']['ndcg']:.4f}, {seconds:.0f} CPU s", flush=True)

    for name in ("all", "first"):
        ran = keras_ctr(
            "train", path[name], "--join", path["items"], *KEYS, "--out", folder / name, "--force"
        )
        report("afresh" if name == "all" else "before the updates", folder / name, ran.cpu_seconds)
    ran = [keras_ctr("update", folder / "first", path[f"new{n}"], check=False) for n in range(_UPDATES)]
    published = sum(each.status == 0 for each in ran)
    report(
        f"{published} of {_UPDATES} updates published",
        folder / "first",
        np.mean([each.cpu_seconds for each in ran]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["serving", "updates"])
    parser.add_argument("--folder", type=Path, default=Path("build/shop"))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    {"serving": serving, "updates": updates}[options.part](options.folder)


if __name__ == "__main__":
    main()
