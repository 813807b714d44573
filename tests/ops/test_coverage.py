"""How much of NumPy is traced, and the page that says so."""

import pytest

from docs import generate_supported as supported


def test_every_numeric_function_is_supported_or_has_a_reason():
    assert set(supported.unsupported()) == supported.REASONS.keys() & supported.numeric_functions().keys()


def test_at_least_97_percent_are_supported():
    assert len(supported.unsupported()) <= 0.03 * len(supported.numeric_functions())


def test_the_page_is_up_to_date():
    text = supported.PAGE.read_text(encoding="utf-8")
    if f"{supported.RELEASE} " not in text:
        pytest.skip("the page counts the functions of another release of NumPy")
    assert text == supported.page(), "run python docs/generate_supported.py"
