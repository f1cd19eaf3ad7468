import threading

import pytest

from keras_ctr.tables.ahead import map_ahead


def test_results_keep_their_order_when_a_later_item_is_done_first():
    second_done = threading.Event()

    def square(number):
        if number == 0:
            assert second_done.wait(60)
        second_done.set()
        return number**2

    assert list(map_ahead(square, range(7))) == [0, 1, 4, 9, 16, 25, 36]


def test_the_first_bad_item_is_reported_after_the_good_ones_before_it():
    results = map_ahead(int, ["1", "first", "second"])
    assert next(results) == 1
    with pytest.raises(ValueError, match="first"):
        next(results)


def test_a_long_stream_is_read_only_a_little_ahead():
    items = iter(range(1000))
    assert next(map_ahead(str, items)) == "0"
    assert next(items) <= 4


@pytest.mark.parametrize("count", [0, 1])
def test_a_lone_item_starts_no_thread(count):
    assert list(map_ahead(lambda _: threading.get_ident(), range(count))) == [threading.get_ident()] * count
