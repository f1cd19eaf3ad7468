"""A released signature may gain arguments that have defaults, and may never lose or change any."""

from pathlib import Path

from docs import build_api


def test_signatures_are_the_frozen_ones():
    frozen = Path(__file__).with_name("public_api.txt").read_text().splitlines()
    assert {name + build_api.signature(value) for name, value in build_api.public_objects()} == set(frozen)


def test_the_reference_page_is_current():
    assert build_api.PAGE.read_text(encoding="utf-8") == build_api.page(), "run python -m docs.build_api"
