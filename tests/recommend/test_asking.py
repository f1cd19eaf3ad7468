"""A shop's questions: by id, with filters, about similar and new items, in Python and over REST."""

import io

import numpy as np
import pandas as pd
import pytest
import requests

import keras_ctr as ctr
from keras_ctr.cli import main

KEYS = {"user": "user", "item": "item", "time": "time"}
QUICK = {"fitting": ctr.Fitting(epochs=3), "verbose": False}
NUMBERS = np.arange(400)
ITEMS = pd.DataFrame(
    {
        "item": [f"i{n}" for n in NUMBERS],
        "title": [f"the tale of hero{n // 2} in land{n // 8} part{n % 2}" for n in NUMBERS],
        "shelf": [f"s{n // 200}" if n < 390 else f"s{n}" for n in NUMBERS],
        "tags": [[f"t{n % 3}", f"t{n % 5 + 3}"] for n in NUMBERS],
    }
)
SEQUELS = ITEMS[:40].assign(
    item=lambda items: items["item"] + "0000", title=lambda items: items["title"] + " again"
)

pytestmark = pytest.mark.filterwarnings("ignore:.*have no row in")


def walks(users=500):
    """Each user takes six items in a row, so the next one is certain."""
    starts, steps = np.random.default_rng(0).integers(400, size=users).repeat(6), np.arange(6 * users) % 6
    names = [f"u{n}" for n in np.arange(users).repeat(6)]
    log = {"user": names, "item": ITEMS["item"].to_numpy()[(starts + steps) % 400], "time": steps + 1}
    return pd.DataFrame(log).assign(country=np.where(starts % 2, "no", "se"))


LOG = walks()
USERS = ["u1", "u20", "never seen"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    events, folder = ctr.Events(**KEYS, item_columns=list(ITEMS)), tmp_path_factory.mktemp("shop")
    return ctr.train(LOG, join=ITEMS, events=events, out=folder, **QUICK)


@pytest.fixture(scope="module")
def url(run):
    with ctr.export.local_server(run.path / "serving") as url:
        yield url


@pytest.fixture(scope="module")
def client(url):
    return ctr.export.Client(url, "ctr")


def same(first, second):
    pd.testing.assert_frame_equal(first, second, check_dtype=False, atol=1e-5)


def following(user, steps=1):
    return f"i{(int(LOG[LOG['user'] == user]['item'].iloc[-1][1:]) + steps) % 400}"


@pytest.mark.loader
def test_ids_and_events_give_the_same_lists_in_python_and_over_rest(run, client, url):
    top, events = run.recommend(users=USERS, k=40), LOG[LOG["user"].isin(USERS)]
    assert top.query("rank == 1")["item"].tolist()[:2] == [following("u1"), following("u20")]
    assert top.groupby("user")["item"].nunique().tolist() == [40] * 3
    assert top.merge(LOG).empty
    same(client.recommend(users=USERS, k=40), top)
    same(run.recommend(events, k=40), top[:80])
    same(client.recommend(events[3:], k=40), top[:80])

    body = {"signature_name": "recommend_users", "instances": ["u1"]}
    (reply,) = requests.post(f"{url}/v1/models/ctr:predict", json=body, timeout=30).json()["predictions"]
    assert reply["items"] == client.recommend(users=["u1"])["item"].tolist()


@pytest.mark.loader
def test_a_session_needs_no_user_and_no_times(run, client):
    session = {"item": ["i7", "i8", "i9"]}
    top = run.recommend(session, k=3, deny=["i11"])
    assert top["item"][0] == "i10"
    assert "i11" not in set(top["item"])
    same(client.recommend(session, k=3, deny=["i11"]), top)
    assert client.recommend({"user": ["u1"], "item": ["i300"]}, k=1)["item"].tolist() == ["i301"]


@pytest.mark.loader
def test_a_narrow_filter_still_fills_the_list(client):
    where = {"shelf": ["s0", "s395"], "TAGS": "t4"}
    top = client.recommend(users=USERS, k=30, where=where).merge(ITEMS)
    assert len(top) == 90
    assert all(
        shelf in ("s0", "s395") and "t4" in tags
        for shelf, tags in zip(top["shelf"], top["tags"], strict=True)
    )
    stock = ["i399", "i250", "i5", "no such item"]
    assert set(client.recommend(users=["new"], allow=stock, deny=["i5"])["item"]) == {"i399", "i250"}
    assert client.recommend(users=USERS, allow=[]).empty
    assert client.recommend(users=USERS, where={"shelf": "no such shelf"}).empty


@pytest.mark.loader
def test_at_most_looks_beyond_the_shortlist(run, client):
    """There are twelve shelves, and ten of them have one item."""
    top = run.recommend(users=USERS, k=20, at_most={"shelf": 1})
    assert top.merge(ITEMS).groupby("user")["shelf"].agg(["size", "nunique"]).eq(12).all(axis=None)
    assert top["item"][0] == following("u1")
    same(client.recommend(users=USERS, k=20, at_most={"shelf": 1}), top)

    whole = client.recommend(users=["u1"], k=33).merge(ITEMS)
    kept, counts = [], dict.fromkeys(ITEMS["tags"].sum(), 0)
    for item, tags in zip(whole["item"], whole["tags"], strict=True):
        if all(counts[tag] < 2 for tag in tags):
            kept, counts = [*kept, item], counts | {tag: counts[tag] + 1 for tag in tags}
    assert client.recommend(users=["u1"], k=4, at_most={"tags": 2})["item"].tolist() == kept[:4]


@pytest.mark.loader
def test_merged_requests_keep_their_own_filters_and_lengths(client, url):
    blank = {"until": -1, "items": [""], "times": [0], "actions": [""], "context_country": "", "deny": [""]}
    first = {"user": "u1", "k": 3, "allow": ["", ""], "where_columns": ["shelf"], "where_values": ["s1"]}
    second = {"user": "u20", "k": 1, "allow": ["i3", "i4"], "where_columns": [""], "where_values": [""]}
    first |= {"at_most_columns": ["tags"], "at_most_counts": [1]}
    second |= {"at_most_columns": [""], "at_most_counts": [0]}

    def post(*rows):
        body = {"signature_name": "top_k", "instances": [blank | row for row in rows]}
        return requests.post(f"{url}/v1/models/ctr:predict", json=body, timeout=30).json()

    alone = [
        client.recommend(users=["u1"], k=3, where={"shelf": "s1"}, at_most={"tags": 1})["item"].tolist(),
        [*client.recommend(users=["u20"], k=1, allow=["i3", "i4"])["item"], "", ""],
    ]
    assert [row["items"] for row in post(first, second)["predictions"]] == alone
    assert "can be filtered by shelf, tags" in post(first | {"where_columns": ["brand"]})["error"]
    assert "k must be from 1 to 500" in post(first | {"k": 501})["error"]


@pytest.mark.loader
def test_similar_gives_an_items_neighbours_and_never_itself(run, client):
    similar = run.similar(["i100", "i205"], k=4)
    assert list(similar) == ["item", "similar", "rank", "score"]
    assert (
        (similar["similar"].str[1:].astype(int) - similar["item"].str[1:].astype(int))
        .abs()
        .between(1, 8)
        .all()
    )
    same(client.similar(["i100", "i205"], k=4), similar)
    for each in (run, client):
        with pytest.raises(ValueError, match="has no item 'i4000'"):
            each.similar(["i1", "i4000"])


def test_a_newer_table_brings_its_values_and_its_new_items(run):
    moved = ITEMS.assign(shelf=ITEMS["shelf"].where(ITEMS["item"] != "i300", "sale"))
    newer = run.join(pd.concat([moved, SEQUELS]))
    assert newer.recommend(users=["u1"], where={"shelf": "sale"})["item"].tolist() == ["i300"]

    top = newer.recommend(users=LOG["user"].unique())
    shown = top[top["item"].isin(SEQUELS["item"])].assign(item=lambda rows: rows["item"].str[:-4])
    assert len(shown.merge(LOG)) == len(shown)  # only to those who had the first part
    assert shown["user"].nunique() > LOG[LOG["item"].isin(ITEMS["item"][:40])]["user"].nunique() / 2
    assert shown.groupby("user").size().max() <= 5
    assert "i21" in set(newer.similar(["i200000"], k=3)["similar"])


def test_explain_names_the_item_that_the_next_one_follows(run):
    top = run.recommend(users=["u1", "never seen"], k=2)
    lines = run.explain(top)
    assert set(lines["row"]) == {0, 1}
    assert set(lines["value"]) == set(LOG[LOG["user"] == "u1"]["item"])
    assert lines.loc[0, ["value", "events_ago", "other_value"]].tolist() == [
        following("u1", 0),
        1,
        following("u1"),
    ]


def test_the_report_shows_reach_and_examples_by_title(run):
    lists, ndcg = run.metrics["lists"], run.metrics["top_k"]["auto"]
    assert ndcg["hit_rate"] <= lists["shortlist_recall"] <= 1
    assert 0.5 < lists["coverage"] <= 1
    assert ndcg["ndcg_low"] <= ndcg["ndcg"] <= ndcg["ndcg_high"]
    assert "<li>the tale of hero" in run.report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"users": USERS, "where": {"shelve": "s0"}}, "Did you mean 'shelf'"),
        ({"users": USERS, "at_most": {"title": 1}}, "no such column of categories"),
        ({"users": USERS, "at_most": {"shelf": 0}}, "at_most"),
        ({"users": USERS, "where": "shelf=s0"}, "takes a dict"),
        ({"users": USERS, "k": 501}, "500"),
        ({}, "but not both"),
    ],
)
def test_a_bad_question_is_refused_by_name(run, client, arguments, message):
    for each in (run, client):
        with pytest.raises(ValueError, match=message):
            each.recommend(**arguments)


@pytest.mark.slow
def test_the_commands_agree_with_python(run, capsys):
    def cli(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main([arguments[0], str(run.path), *arguments[1:]])
        return capsys.readouterr()

    flags = ["--where", "shelf=s0,s1", "--at-most", "tags=2", "--deny", following("u1"), "--k", "4"]
    filters = {"where": {"shelf": ["s0", "s1"]}, "at_most": {"tags": 2}, "deny": [following("u1")], "k": 4}
    printed = cli("recommend", "--users", "u1,@someone", *flags)
    same(pd.read_csv(io.StringIO(printed.out))[:4], run.recommend(users=["u1"], **filters))
    assert "'@someone" in printed.out
    assert "4 cell(s) got a leading apostrophe" in printed.err
    same(
        pd.read_csv(io.StringIO(cli("similar", "--items", "i9", *flags).out)), run.similar(["i9"], **filters)
    )


@pytest.mark.slow
@pytest.mark.loader
def test_an_export_can_hold_new_items_and_leave_the_users_out(run, tmp_path):
    newer = run.join(pd.concat([ITEMS, SEQUELS]))
    newer.export(tmp_path, users=False)
    session = {"item": ["i20", "i210000", "i22"]}
    with ctr.export.local_server(tmp_path) as url, ctr.export.Client(url, "ctr") as client:
        known, stranger = (client.recommend(users=[user]).drop(columns="user") for user in ("u1", "new"))
        same(client.recommend(session), newer.recommend(session))
    same(known, stranger)
    assert not any(b"u499" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.slow
@pytest.mark.loader
def test_views_and_carts_are_history_and_no_repeats(tmp_path):
    """Users view three items, put one in the cart, and buy it. They buy nothing twice."""
    random = np.random.default_rng(0)
    viewed = np.stack([random.choice(400, 12, replace=False) for _ in range(400)]).reshape(-1, 3)
    carted = viewed[np.arange(len(viewed)), random.integers(3, size=len(viewed))]
    log = pd.DataFrame(
        {
            "user": np.arange(400).repeat(20),
            "item": np.column_stack([viewed[:, :2], carted, viewed[:, 2], carted]).ravel(),
            "time": np.tile(np.arange(20), 400),
            "event": np.tile(["view", "view", "cart", "view", "Purchase"], 1600),
        }
    )
    run = ctr.train(log, events=ctr.Events(**KEYS, action="event", goal="purchase"), out=tmp_path, **QUICK)
    assert not run.recipe.repeats
    assert run.metrics["top_k"]["auto"]["ndcg"] > 0.9
    top = run.recommend(users=range(50))
    assert top.merge(log[log["event"] == "Purchase"].astype(str)).empty
    session = {"user": [0] * 3, "item": [7, 8, 9], "event": ["view", "cart", "view"]}
    assert run.recommend(session)["item"][0] == "8"
    with ctr.export.local_server(tmp_path / "serving") as url, ctr.export.Client(url, "ctr") as client:
        same(client.recommend(users=range(50)), top)
        same(client.recommend(session), run.recommend(session))
    with pytest.raises(ValueError, match="holds 'view', 'cart', 'Purchase'"):
        ctr.train(log, events=ctr.Events(**KEYS, action="event", goal="buy"))
    with pytest.raises(ValueError, match="Pass both"):
        ctr.train(log, events=ctr.Events(**KEYS, action="event"))


@pytest.mark.slow
@pytest.mark.loader
def test_a_log_without_times_gets_lists_that_its_order_does_not_change(tmp_path):
    log, events = walks(1000)[["user", "item"]], ctr.Events(user="user", item="item")
    run = ctr.train(log[:5400], events=events, out=tmp_path, **QUICK)
    top = run.recommend(users=["u1", "u20"])
    assert run.metrics["top_k"]["auto"]["hit_rate"] > 0.9
    assert top.merge(log).empty
    assert following("u1") in set(top["item"][:10])
    same(run.recommend(log[:5400].sort_values("item").query("user in ['u1', 'u20']")), top)
    with ctr.export.local_server(tmp_path / "serving") as url:
        same(ctr.export.Client(url, "ctr").recommend(log[5400:5406]), run.recommend(log[5400:5406]))
    assert following("u1") in set(run.update(log[5400:], verbose=False).recommend(users=["u1"])["item"])


@pytest.mark.slow
def test_a_stranger_gets_what_is_popular_now():
    early, late = ([f"{era}{n % 10}" for n in range(count)] for era, count in (("old", 2400), ("new", 600)))
    log = pd.DataFrame({"user": np.arange(3000) // 3, "item": early + late, "time": np.arange(3000)})
    top = ctr.train(log, events=ctr.Events(**KEYS), **QUICK).recommend(users=["stranger"])
    assert top["item"].str.startswith("new").all()
