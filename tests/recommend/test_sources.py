"""The contract of a source. A new one needs a case here, with its scores written out in NumPy."""

from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_similarity

import keras_ctr as ctr
from keras_ctr.recommend.shortlist import NO_ITEM, shortlist
from keras_ctr.recommend.sources import SOURCES, neighbours
from keras_ctr.recommend.sources.base import Interactions, Items

SIZE = 14  # with the indices for missing and unknown
WORDS = ["red", "green", "tea", "cup", "pot", "large"]
TITLES = [" ".join(np.random.default_rng(n).choice(WORDS, 3, replace=False)) for n in range(SIZE - 2)]
CATALOG = pd.DataFrame(
    {"item": [f"i{n:02}" for n in range(SIZE - 2)], "title": TITLES, "kind": list("abc") * 4}
).assign(picture=list(np.random.default_rng(0).normal(size=(SIZE - 2, 3))))
KINDS = {"item": ctr.Categorical(), "title": ctr.Text(), "kind": ctr.Categorical(), "picture": ctr.Vector()}
SCHEMA = ctr.Schema(KINDS).adapt(CATALOG)


def items_of(table, schema):
    encoded = ctr.data.encode(table, schema)
    columns = {name: np.insert(encoded[schema.input_name(name)], [0, 0], 0, axis=0) for name in schema}
    return Items(schema, "user", "item", columns, True, "action")


ITEMS = items_of(CATALOG, SCHEMA)
PICTURES = np.stack(CATALOG["picture"])
PICTURES = np.insert(PICTURES - PICTURES.mean(axis=0), [0, 0], 0, axis=0)


def log(seed, events=80, size=SIZE):
    random = np.random.default_rng(seed)
    users, items = np.sort(random.integers(6, size=events)), random.integers(2, size, size=events)
    return Interactions(users.astype("int32"), items.astype("int32"), random.permutation(events))


def decayed(history, scale):
    """Each item's weight in a history."""
    weights = np.bincount(history, np.exp(-np.arange(len(history))[::-1] / scale), SIZE)
    return weights * (np.arange(SIZE) >= 2)


def counted(directions, reach):
    def matrix(events):
        pairs, counts = np.zeros((SIZE, SIZE)), np.bincount(events.items, minlength=SIZE).clip(1)
        for first, second in np.ndindex(len(events.items), len(events.items)):
            steps, i, j = second - first, events.items[first], events.items[second]
            is_near = np.sign(steps) in directions and abs(steps) <= 3 * reach + 1
            if is_near and i != j and events.users[first] == events.users[second]:
                pairs[i, j] += np.exp(-(abs(steps) - 1) / reach)
        return pairs / counts[:, None] ** 0.5 / counts**0.3

    def scores(events, history):
        return decayed(history, 4) @ matrix(events)

    def second_signal(events, history):
        return np.log1p(decayed(history, 2) @ matrix(events) / 0.003)

    return scores, second_signal


def alike(column):
    vectors = TfidfVectorizer(token_pattern=r"\w+").fit_transform(["", "", *CATALOG[column]]).toarray()

    def cosines(history):
        return decayed(history, 2) @ vectors @ vectors.T

    return (
        lambda events, history: cosines(history) * (1 + np.bincount(events.items, minlength=SIZE)) ** 0.1,
        lambda events, history: np.log1p(cosines(history) / 0.05),
    )


def taste_cosines(events):
    """With as many dimensions as users, the singular vectors span the rows of the matrix."""
    taken = pd.crosstab(events.users, events.items).reindex(columns=range(SIZE), fill_value=0).to_numpy()
    taken = taken / np.sqrt(1 + taken.sum(axis=1, keepdims=True)) / np.sqrt(1 + taken.sum(axis=0))
    return cosine_similarity(np.linalg.svd(taken, full_matrices=False)[2].T * taken.any(axis=0)[:, None])


def period_overlaps(events):
    counts = np.histogram2d(
        events.items, events.times * 48 // len(events.times), [range(SIZE + 1), range(49)]
    )[0]
    shares = gaussian_filter1d(counts, 0.7, axis=1) + 0.5 / 48
    shares /= shares.sum(axis=1, keepdims=True)
    return 48 * shares @ shares.T


def by_vectors(similarities, prior, signal):
    def similarity(events, history, scale):
        weights = decayed(history, scale)
        return weights / (weights.sum() or 1) @ similarities(events)

    return (
        lambda events, history: (
            similarity(events, history, 4).clip(0) * prior(np.bincount(events.items, None, SIZE))
        ),
        lambda events, history: signal(similarity(events, history, 2)),
    )


def lately(events, span):
    later = np.array([np.mean(events.times > time) for time in events.times])
    return np.bincount(events.items, np.exp(-later / span), SIZE)


# For each source: its scores of all items, and the second of its signals.
CASES = {
    "follows": counted({1}, 1),
    "follows_later": counted({1}, 4),
    "precedes": counted({-1}, 1),
    "shares_users": counted({1, -1}, 6),
    "same_taste": by_vectors(taste_cosines, lambda counts: counts**0.25, lambda similarity: similarity),
    "same_period": by_vectors(period_overlaps, lambda counts: counts, lambda each: np.log(each + 0.05)),
    "similar_text": alike("title"),
    "similar_categories": alike("kind"),
    "similar_vectors": by_vectors(
        lambda _: cosine_similarity(PICTURES), lambda counts: (1 + counts) ** 0.03, lambda each: each
    ),
    # Every event here has the action 0, whose signals come first.
    "own_actions": (
        lambda _, history: decayed(history, 16),
        lambda _, history: np.log1p(decayed(history, 16)),
    ),
    "own_items": (
        lambda _, history: decayed(history, 256),
        lambda _, history: np.log1p(decayed(history, 16)),
    ),
    "popular": (lambda events, _: lately(events, 0.05), lambda events, _: np.log1p(lately(events, 0.2))),
}
COUNTED = [name for name in SOURCES if name != "next_item"]  # That one is trained, and has its own tests.
every_source = pytest.mark.parametrize("name", SOURCES)
histories = st.lists(st.lists(st.integers(1, SIZE - 1), max_size=8), min_size=1, max_size=4)


@pytest.fixture(scope="module", autouse=True)
def any_log_is_large_enough():
    with mock.patch("keras_ctr.recommend.sources.next_item.FEWEST_EVENTS", 0):
        yield


def fitted(name, events, items=ITEMS):
    source = SOURCES[name].for_items(items._replace(repeats=name in COUNTED), name)
    source.fit(events, items)
    return source


def padded(lists):
    return tf.constant([[*each, *[0] * (8 - len(each))] for each in lists], tf.int32)


def test_every_source_has_a_case():
    assert set(CASES) == set(COUNTED)


@pytest.mark.parametrize("name", COUNTED)
@settings(max_examples=6)
@given(st.integers(0, 99), histories)
def test_scores_and_signals_match_the_equations_whatever_the_batch(name, seed, lists):
    source, (scores, second_signal) = fitted(name, events := log(seed)), CASES[name]
    candidates = np.random.default_rng(seed).integers(2, SIZE, (len(lists), 5), "int32")
    read = source.history(padded(lists), 0)
    signals = source.signals(read, tf.constant(candidates)).numpy()
    assert signals.shape == (len(lists), 5, source.signal_count)
    for row, history in enumerate(np.array(each, int) for each in lists):
        np.testing.assert_allclose(source.scores(read)[row], scores(events, history), atol=1e-4)
        np.testing.assert_allclose(
            signals[row, :, 1], second_signal(events, history)[candidates[row]], atol=1e-4
        )
        alone = source.signals(read[row : row + 1], tf.constant(candidates[[row], :1]))
        np.testing.assert_allclose(alone[0, 0], signals[row, 0], atol=1e-5)


@pytest.mark.parametrize("name", COUNTED)
def test_a_fit_forgets_the_one_before_and_needs_no_events(name):
    source = fitted(name, log(0))
    source.fit(log(1), ITEMS)
    np.testing.assert_equal(source.get_weights(), fitted(name, log(1)).get_weights())
    source.fit(log(1, events=0), ITEMS)
    assert np.isfinite(source.signals(padded([[], [1], [2, 3]]), tf.constant([[0, 1, 2]] * 3))).all()


@every_source
def test_a_source_is_saved_with_a_model_and_gives_each_row_its_own_signals(name, tmp_path):
    source, inputs = fitted(name, log(0)), [keras.Input((8,), dtype="int32"), keras.Input((), dtype="int32")]
    source.center.assign(np.ones(source.signal_count))
    source.spread.assign(np.full(source.signal_count, 2))
    keras.Model(inputs, source(*inputs)).save(tmp_path / "source.keras")
    history, candidates = padded([[2, 5, 7], [], [9]]), tf.constant([5, 3, 4])
    found = keras.models.load_model(tmp_path / "source.keras")([history, candidates]).numpy()
    np.testing.assert_allclose(
        2 * found[:, :-1] + 1, source.signals(history, candidates[:, None])[:, 0], atol=1e-5
    )
    assert not found[:, -1].any()


@every_source
def test_memory_grows_no_faster_than_the_catalog(name):
    def weights(size):
        table = {"item": np.arange(size), "title": np.resize(TITLES, size), "kind": np.arange(size) % 7}
        table["picture"] = list(np.random.default_rng(0).normal(size=(size, 3)))
        items = items_of(table, ctr.Schema(KINDS).adapt(table))._replace(repeats=name in COUNTED)
        return SOURCES[name].for_items(items, name).count_params()

    assert weights(4000) <= 10 * weights(400)


def test_an_item_keeps_its_strongest_neighbours_however_the_pairs_are_cut(monkeypatch):
    whole = fitted("shares_users", log(0, events=300))
    monkeypatch.setattr(neighbours, "_PAIRS_AT_ONCE", 500)
    few = neighbours.SharesUsers(SIZE, 3)
    few.fit(log(0, events=300), ITEMS)
    every_item = padded([[item] for item in range(2, SIZE)])
    scores = whole.scores(every_item).numpy()
    np.testing.assert_allclose(
        few.scores(every_item), scores * (scores >= np.sort(scores)[:, [-3]]), atol=1e-6
    )


def test_a_source_with_nothing_to_go_by_is_not_made():
    bare = ITEMS._replace(encoded={"item": ITEMS.encoded["item"]}, repeats=False, action=None)
    made = {name for name, kind in SOURCES.items() if kind.for_items(bare, name)}
    assert made == SOURCES.keys() - {
        "similar_text",
        "similar_categories",
        "similar_vectors",
        "own_items",
        "own_actions",
    }


@pytest.fixture(scope="module")
def next_item(any_log_is_large_enough):
    """Users go round all items but the last in one order, each from another start."""
    users, steps = np.divmod(np.arange(12_000), 4)
    return fitted("next_item", Interactions(users, 2 + (users + steps) % 11, steps))


@settings(max_examples=6)
@given(histories)
def test_the_next_item_model_matches_its_equations(next_item, lists):
    directions, lengths, biases, by_age, mixing = (
        getattr(next_item, name).numpy() for name in ("directions", "lengths", "biases", "by_age", "mixing")
    )
    scores = next_item.scores(padded(lists))
    signals = next_item.signals(padded(lists), tf.constant([range(SIZE)] * len(lists)))
    for row, history in enumerate(np.array(each[::-1], int) for each in lists):
        known = np.flatnonzero(history >= 2)
        if not len(known):
            assert not np.any(scores[row])
            continue
        vectors = (directions * lengths[:, None])[history[known]]
        query = np.sum(softmax(by_age[known], axis=0) * vectors, axis=0) @ mixing
        cosines = cosine_similarity([query], directions)[0]
        np.testing.assert_allclose(np.log(scores[row]), 10 * cosines + biases, atol=1e-3)
        np.testing.assert_allclose(signals[row, :, :2], np.stack([biases, 10 * cosines], 1), atol=1e-3)


def test_the_next_item_model_learns_what_follows_and_an_update_keeps_it_by_id(next_item):
    def best_after(source, items):
        scores = source.scores(padded([[item] for item in items])).numpy()
        scores[np.arange(len(items)), items] = 0
        return scores.argmax(axis=1)

    items = np.arange(2, 13)
    np.testing.assert_equal(best_after(next_item, items), np.roll(items, -1))
    moved = np.array([0, 1, *range(SIZE - 1, 1, -1)])
    later = SOURCES["next_item"].for_items(ITEMS._replace(repeats=False), "next_item")
    later.take_over(next_item, np.stack([moved, np.arange(SIZE)], axis=1))
    np.testing.assert_equal(best_after(later, moved[items]), moved[np.roll(items, -1)])
    later.fit(Interactions(np.zeros(11, int), moved[items], items), ITEMS)
    cosines = np.sum(later.directions.numpy()[moved] * next_item.directions.numpy(), axis=1)
    assert 0.9 < cosines.min() < 1 - 1e-4


def test_new_words_leave_the_next_item_model_what_it_has_learned(next_item):
    title, kind = next_item.words
    later = type(next_item)(SIZE, [title + 3, kind + 1])
    later.take_over(next_item, np.stack([np.arange(SIZE)] * 2, axis=1))
    np.testing.assert_equal(
        later.scores(padded([[2, 5]])).numpy(), next_item.scores(padded([[2, 5]])).numpy()
    )
    np.testing.assert_equal(
        later.word_vectors.numpy()[title + 3 : -1], next_item.word_vectors.numpy()[title:]
    )


@given(st.integers(0, 999), st.integers(1, 9))
def test_a_shortlist_is_the_best_of_the_union_and_never_holds_a_blocked_item(seed, length):
    random = np.random.default_rng(seed)
    scores = np.where(random.random((3, 9)) < 0.4, -np.inf, random.random((3, 9))).astype("float32")
    blocked, worth = random.random(9) < 0.3, np.zeros(9)
    votes = 1 / np.arange(1, len(scores) + 1)
    for each, vote in zip(scores, votes, strict=True):
        proposed = [item for item in np.argsort(-each) if each[item] > -np.inf and not blocked[item]]
        worth[proposed[:length]] += vote / (20 + np.arange(len(proposed[:length])))
    found = shortlist(list(scores[:, None]), votes.tolist(), blocked[None], length).items.numpy()[0]
    found = found[found != NO_ITEM]
    assert len(set(found)) == len(found) == min(length, np.sum(~blocked))
    assert not blocked[found].any()
    np.testing.assert_allclose(worth[found], np.sort(worth[~blocked])[::-1][: len(found)], atol=1e-6)


def test_each_action_on_an_item_is_counted_apart():
    source = fitted("own_actions", log(0))
    history = source.history(padded([[5, 6, 5, 5]]), padded([[2, 2, 3, 2]]))
    counts = np.expm1(source.signals(history, tf.constant([[5, 6]])).numpy()).reshape(2, -1, 3)[:, 2:4, 2]
    np.testing.assert_allclose(counts, [[2, 1], [1, 0]], atol=1e-5)


@settings(max_examples=5)
@given(st.integers(0, 999))
def test_a_large_catalog_gives_the_shortlist_of_a_plain_sort(seed):
    random = np.random.default_rng(seed)
    scores, blocked = random.integers(300, size=(2, 1003)).astype("float32"), random.random((2, 1003)) < 0.3
    expected = np.argsort(np.where(blocked, 1, -scores), axis=1, kind="stable")[:, :5]
    np.testing.assert_equal(shortlist([scores], [1.0], blocked, 5).items.numpy(), expected)
    in_blocks = [np.pad(scores[:, :900], [(0, 0), (2, 0)], constant_values=999), scores[:, 900:]]
    np.testing.assert_equal(shortlist([in_blocks], [1.0], blocked, 5).items.numpy(), expected)
