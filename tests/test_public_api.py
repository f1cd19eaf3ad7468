from docs import build_api


def test_the_reference_page_is_current():
    assert build_api.PAGE.read_text(encoding="utf-8") == build_api.page(), "run python -m docs.build_api"
