"""Each public function says what it does, and what each of its parameters is."""

import inspect

import pytest

import shortlist

FUNCTIONS = [one for name in shortlist.__all__ if inspect.isfunction(one := getattr(shortlist, name))]
METHODS = [one for name, one in inspect.getmembers(shortlist.Recommender, inspect.isroutine) if name[0] != "_"]


@pytest.mark.parametrize("function", [*FUNCTIONS, *METHODS], ids=lambda function: function.__qualname__)
def test_every_parameter_is_documented(function):
    text = inspect.getdoc(function)
    assert text
    assert [name for name in inspect.signature(function).parameters if name != "self" and f"{name}: " not in text] == []
