"""Rows that reach a trained model in another spelling, with other values, or without their past."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import keras_ctr as ctr
from keras_ctr.cli import main
from keras_ctr.evaluation.unknown_values import EXPIRING
from keras_ctr.events.event_rows import PLACE
from keras_ctr.features.spelling import Spelling
from keras_ctr.runs.memory import LATEST_EVENTS

pytestmark = pytest.mark.filterwarnings("error:(Column .* (unknown to the model|is empty in all)|No '.*' of)")

EVENTS = {"user": "user", "item": "item", "time": "time"}
FITTING = ctr.Fitting(epochs=1)
LENGTH = 4


def clicks(rows=900, seed=0, start=0):
    random = np.random.default_rng(seed)
    item = random.integers(150, size=rows)
    return pd.DataFrame(
        {
            "user": [f"{number:03}" for number in random.integers(60, size=rows)],
            "item": [f"{number:03}" for number in item],
            "brand": [f"b{number % 7}" for number in item],
            "member": random.random(rows) < 0.5,
            "device": random.choice(["phone", "desktop", "tablet"], rows),
            "time": 1_700_000_000 + 3600 * (start + np.arange(rows)),
            "clicked": (random.random(rows) < 0.2 + 0.6 * (item % 2)).astype(int),
        }
    )


LOG, LATER = clicks(), clicks(300, seed=1, start=900)


@pytest.fixture(scope="module")
def table():
    rows = ctr.data.add_history(LOG, user="user", time="time", columns={"seen": "item"}, max_length=3)
    return rows.assign(price=np.arange(len(rows)) % 50 + 10.0, row=[f"r{n}" for n in rows.index])


@pytest.fixture(scope="module")
def model(table):
    kinds = {name: ctr.Categorical() for name in ("user", "item", "member", "device", "row")}
    kinds |= {"brand": ctr.Categorical(hash_bins=1000), "seen": ctr.History("item", 3)}
    kinds |= {"time": ctr.Numeric(knots=4), "price": ctr.Numeric(knots=4), "rate": ctr.Rate("item")}
    model, random = ctr.models.AFM(ctr.Schema(kinds).adapt(table, label="clicked")), np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.2, weight.shape) for weight in model.get_weights()])
    return model


RESPELLINGS = {
    "ids without their zeros": lambda rows: {
        "user": rows["user"].astype(int),
        "item": rows["item"].astype(float),
    },
    "ids with more zeros": lambda rows: {"user": "00" + rows["user"]},
    "a history without its zeros": lambda rows: {"seen": [list(map(int, cell)) for cell in rows["seen"]]},
    "booleans as numbers": lambda rows: {"member": rows["member"].astype(int)},
    "booleans as words": lambda rows: {"member": rows["member"].map({True: "Yes", False: "No"})},
    "upper case": lambda rows: {"device": rows["device"].str.upper()},
    "microseconds": lambda rows: {"time": rows["time"] * 10**6},
    "nanoseconds": lambda rows: {"time": rows["time"] * 10**9},
}


@pytest.mark.parametrize("change", RESPELLINGS)
@pytest.mark.parametrize("rows", [1, 300])
def test_another_spelling_of_the_same_values_gives_the_same_scores(model, table, change, rows):
    original = table[-rows:]
    changed = original.assign(**RESPELLINGS[change](original))
    np.testing.assert_allclose(ctr.predict(model, changed), ctr.predict(model, original), atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_one_respelled_id_among_very_many_known_ones_is_found():
    ids = [str(number) for number in range(1, 2000)]
    model = ctr.models.FM(ctr.Schema({"id": ctr.Categorical()}).adapt({"id": ids * 2}))
    model.get_layer("linear").embeddings.assign(np.linspace(0, 1, 2001)[:, None])
    rows = {"id": [*ids[:6], "007", *ids[7:]]}
    np.testing.assert_array_equal(ctr.predict(model, rows), ctr.predict(model, {"id": ids}))
    with pytest.raises(ValueError, match="unknown to the model"):
        ctr.predict(model, {"id": [f"id_{each}" for each in ids] + [""] * 50_000})


def test_evaluate_and_explain_read_another_spelling_too(model, table):
    changed = table.assign(item=table["item"].astype(int), time=table["time"] * 10**6)
    found, expected = (ctr.evaluate(model, rows, label="clicked") for rows in (changed, table))
    assert found == pytest.approx(expected, abs=5e-3)
    lines = (ctr.explain(model, rows[:2])[["column", "other_column", "weight"]] for rows in (changed, table))
    pd.testing.assert_frame_equal(*lines, atol=1e-4)


@pytest.mark.parametrize(
    ("known", "written", "read"),
    [
        (["7", "12"], ["007", "045"], ["7", "45"]),
        (["007", "7", "12"], ["07", "012"], ["07", "012"]),
        (["7", "12"], ["7", "007"], ["7", "007"]),
        (["ab", "cd", "ef"], ["ab", "cd", "EF"], ["ab", "cd", "EF"]),
        (["ab", "AB", "cd"], ["CD"], ["CD"]),
        (["m", "f"], ["0", "1"], ["0", "1"]),
        (["0", "1"], ["true", "N"], ["1", "0"]),
    ],
)
def test_a_value_is_respelled_only_where_it_can_be_nothing_else(known, written, read):
    spelling = Spelling(known)
    assert spelling.respelled(np.array(written, object), np.ones(len(written))).tolist() == read


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("user", lambda cells: "user_" + cells),
        ("device", lambda cells: cells.str[:2]),
        ("seen", lambda cells: cells.map(lambda cell: ",".join([*cell, "x"]))),
    ],
)
def test_a_column_of_values_unlike_those_of_training_is_refused_unless_allowed(model, table, column, change):
    rows = table.assign(**{column: change(table[column])})
    for call in (ctr.predict, ctr.explain, lambda *both: ctr.evaluate(*both, label="clicked")):
        with pytest.raises(
            ValueError, match=rf"(?s)'{column}' .* 100% unknown.*allow_unknown=\['{column}'\]"
        ):
            call(model, rows[-40:])
    unknown = ctr.predict(model, rows[:19].assign(**{column: "new"}))
    np.testing.assert_allclose(ctr.predict(model, rows, allow_unknown=[column])[:19], unknown, atol=1e-6)
    with pytest.raises(ValueError, match="Did you mean 'user'"):
        ctr.predict(model, rows, allow_unknown=["usr"])


@pytest.mark.parametrize(
    ("column", "cells", "sentence"),
    [
        ("user", np.arange(900) % 50 + 500, "100% unknown"),
        ("brand", np.arange(900) % 50, "unknown"),
        ("device", "watch", "100% unknown"),
        ("price", np.arange(900) + 1000, "numbers from 10 to 59"),
        ("user", None, "empty in all 900 rows"),
    ],
)
def test_a_column_that_may_just_be_new_is_scored_but_not_in_silence(model, table, column, cells, sentence):
    with pytest.warns(UserWarning, match=f"'{column}'.*{sentence}"):
        assert len(ctr.predict(model, table.assign(**{column: cells}))) == len(table)


def test_a_few_new_users_and_a_column_that_never_repeats_are_ordinary(model, table):
    users = np.array(["ann", "bob", "cy"])[np.arange(len(table)) % 3]
    table = table.assign(seen="|".join("abcdefghijklmnop"))
    scores = ctr.predict(model, table.assign(user=users, row="new-" + table["row"]))
    np.testing.assert_allclose(scores[:1], ctr.predict(model, table[:1].assign(user="x", row="x")), atol=1e-6)


@pytest.mark.parametrize(
    "call", [ctr.predict, ctr.explain, lambda *both: ctr.evaluate(*both, label="clicked")]
)
def test_weights_that_hold_nan_are_an_error(model, table, call):
    weights = model.get_weights()
    try:
        model.set_weights([*weights[:-1], np.full_like(weights[-1], np.nan)])
        with pytest.raises(ValueError, match="training has diverged"):
            call(model, table[:5])
    finally:
        model.set_weights(weights)


def trained(log, **arguments):
    arguments = {"events": ctr.Events(**EVENTS, max_history=LENGTH), "model": "dnn", **arguments}
    return ctr.train(log, fitting=FITTING, verbose=False, **arguments)


def updated(run, log, **arguments):
    return run.update(log, fitting=FITTING, verbose=False, **arguments)


def forgetful(run):
    """As a run is that was stored before runs remembered events."""
    run = copy.copy(run)
    run.tables = {name: table for name, table in run.tables.items() if name != LATEST_EVENTS}
    return run


def with_histories(run, log, where="clicked"):
    columns = run.recipe.histories
    return ctr.data.add_history(
        log, user="user", time="time", columns=columns, where=where, max_length=LENGTH
    )


@pytest.fixture(scope="module")
def run():
    items = LOG[["item", "brand"]].drop_duplicates()
    return trained(LOG.drop(columns="brand"), label="clicked", join=items)


@pytest.fixture(scope="module")
def later():
    return LATER[LATER["item"].isin(LOG["item"])]


@pytest.mark.parametrize(("again", "earlier"), [(0, None), (0, LOG), (0, LOG[-99:]), (900, None), (900, LOG)])
def test_a_run_scores_as_if_it_were_given_the_whole_log(run, later, again, earlier):
    rows = pd.concat([LOG[:again], later])
    expected = ctr.predict(run.model, with_histories(run, pd.concat([LOG, later]))[-len(rows) :])
    np.testing.assert_allclose(run.predict(rows, earlier=earlier), expected, atol=1e-6)


@pytest.mark.parametrize(("top_k", "length"), [(0, LENGTH), (10, 6)])
def test_a_run_remembers_each_users_latest_clicks_and_more_of_them_to_recommend(monkeypatch, top_k, length):
    monkeypatch.setattr("keras_ctr.runs.memory.EVENTS_TO_RECOMMEND_BY", 6)
    events = ctr.Events(**EVENTS, max_history=LENGTH, top_k=top_k, sources=["popular"])
    run = trained(LOG, label="clicked", events=events, model="fm")
    expected = LOG.query("clicked == 1").groupby("user").tail(length).sort_values(["user", "time"])
    remembered = pickle.loads(pickle.dumps(run.tables[LATEST_EVENTS])).to_frame()
    columns = ["user", "item", "brand"]
    assert remembered[columns].to_numpy().tolist() == expected[columns].to_numpy().tolist()


def test_rows_without_labels_get_remembered_histories_and_never_a_later_event(run):
    first, last = (LOG[:50].assign(time=time).drop(columns="clicked") for time in (LOG["time"][0], 2 * 10**9))
    for rows, past in ((first, LOG[:0]), (last, LOG)):
        expected = with_histories(run, pd.concat([past, rows.assign(clicked=0)]))[-len(rows) :]
        np.testing.assert_allclose(run.predict(rows), ctr.predict(run.model, expected), atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*(drifted|predicts|below)")
def test_a_run_reads_other_spellings_in_its_keys_its_joins_and_its_earlier_events(run, later):
    def as_numbers(log):
        return log.astype({"user": int, "item": int}).assign(time=log["time"] * 10**6).drop(columns="brand")

    expected = run.predict(later)
    assert np.abs(forgetful(run).predict(later) - expected).max() > 1e-4
    np.testing.assert_allclose(run.predict(as_numbers(later)), expected, atol=1e-6)
    np.testing.assert_allclose(forgetful(run).predict(later, earlier=as_numbers(LOG)), expected, atol=1e-6)
    assert run.evaluate(as_numbers(later))["auc"] == forgetful(run).evaluate(later, earlier=LOG)["auc"]
    assert run.compare(forgetful(run), later, earlier=LOG).loc["auc", "difference"] == 0


@pytest.mark.parametrize("users", ["u" + LOG["user"], LOG["user"].astype(int) + 500])
def test_earlier_events_of_nobody_in_the_rows_are_refused(run, later, users):
    refusal = pytest.raises(ValueError, match=r"'user'.*(unknown to the model|fill no history)")
    with refusal, warnings.catch_warnings(action="ignore"):
        run.predict(later, earlier=LOG.assign(user=users))


def test_new_users_can_be_measured_with_the_old_users_events(run, later):
    rows = later.assign(user=later["user"].astype(int) + 500)
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        assert run.evaluate(rows, earlier=LOG)["rows"] == len(rows)
    assert any("scored as new" in str(warning.message) for warning in caught)


def test_rows_that_carry_their_histories_are_scored_with_them(run):
    rows = with_histories(run, clicks(seed=5).query("item in @LOG.item"))[-99:]
    expected = ctr.predict(run.model, rows)
    np.testing.assert_array_equal(run.predict(rows.drop(columns=["time", "clicked"])), expected)
    with pytest.raises(ValueError, match="but not 'brand_history'"):
        run.predict(rows.drop(columns="brand_history"))
    with pytest.raises(ValueError, match="its own histories"):
        run.predict(rows, earlier=LOG)


def test_recommend_adds_what_the_run_remembers_but_nothing_later_than_the_events(run):
    latest = LOG.groupby("user").tail(1)
    expected = forgetful(run).recommend(LOG, k=2, exclude_seen=False)
    pd.testing.assert_frame_equal(run.recommend(latest, k=2, exclude_seen=False), expected)
    lists = (each.recommend(LOG[:200], k=2) for each in (run, forgetful(run)))
    pd.testing.assert_frame_equal(*lists)


@pytest.mark.slow
def test_a_saved_run_scores_as_its_export_does_and_an_update_moves_its_memory_on(
    run, later, tmp_path, capsys
):
    copy.copy(run).save(tmp_path, force=True)
    loaded, rows = ctr.Run.load(tmp_path), with_histories(run, pd.concat([LOG, later]))[-len(later) :]
    with ctr.export.local_server(tmp_path / "serving") as url, ctr.export.Client(url, "ctr") as client:
        served = client.predict(rows)
    for table in (rows, later):
        np.testing.assert_allclose(loaded.predict(table), served, atol=1e-5)

    later.assign(user="u" + later["user"]).to_csv(tmp_path / "renamed.csv", index=False)
    command = ["predict", str(tmp_path), str(tmp_path / "renamed.csv")]
    with pytest.raises(SystemExit, match=r"[^0]"):
        main(command)
    assert "--allow-unknown user" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--allow-unknown", "user"])

    new = later[later["user"] < "030"]
    newer = updated(loaded, new.astype({"user": int}), earlier=LOG[-20:])
    expected = pd.concat([LOG, new]).query("clicked == 1")
    remembered = newer.tables[LATEST_EVENTS].to_frame().sort_values("time")
    assert remembered[["user", "item"]].to_numpy().tolist() == expected[["user", "item"]].to_numpy().tolist()


@pytest.mark.slow
def test_a_log_without_labels_learns_nothing_from_its_logins_and_pairs_its_negatives():
    log = LOG[["user", "item", "time"]].assign(action="buy")
    logins = log.assign(item=None, action="login", time=log["time"] + 1)
    run = trained(pd.concat([log, logins]), model="fm")
    assert sum(run.origin["data"][part]["positives"] for part in ("train", "valid", "test")) == len(log)
    assert run.recipe.item_columns == []

    later = LATER[["user", "item", "time"]].assign(action="buy")
    drawn = run._reader.rows(later[:3], None, labelled=True).to_frame(["item", "clicked"])
    assert not set(drawn["item"][drawn["clicked"] == 0]) <= set(later["item"][:3])
    paired = (each._reader.rows(later, None, True, paired=True) for each in (run, forgetful(run)))
    pd.testing.assert_frame_equal(*(rows.to_frame(["item", PLACE]) for rows in paired))

    rows = with_histories(run, pd.concat([log, later]), where=None)[-len(later) :]
    np.testing.assert_allclose(run.predict(later), run.predict(rows), atol=1e-6)
    assert run.evaluate(rows)["rows"] > len(later)
    assert len(updated(run, later).recommend(later, k=2)) == 2 * later["user"].nunique()


@pytest.mark.slow
def test_values_that_the_held_out_rows_showed_to_expire_are_scored_without_a_word():
    def with_campaigns(log, words):
        return log.assign(campaign=np.repeat(words, len(log) // len(words)))

    log = with_campaigns(LOG, ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"])
    columns = ctr.Columns(kinds={"campaign": ctr.Categorical()})
    run = trained(log, label="clicked", model="fm", columns=columns, events=ctr.Events(time="time"))
    rows = with_campaigns(LATER, ["k", "l", "m", "n", "o"])
    assert run.tables[EXPIRING].to_frame()["column"].tolist() == ["campaign"]
    np.testing.assert_array_equal(run.predict(rows), ctr.predict(run.model, rows, allow_unknown=True))
    with pytest.raises(ValueError, match="'campaign'"):
        ctr.predict(run.model, rows)
