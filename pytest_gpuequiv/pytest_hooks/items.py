"""Lets a pytest item be run more than once, as `repeats` and `configs` do."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest


@contextmanager
def left_fresh(item: pytest.Item) -> Iterator[None]:
    """Undo what a run of the item inside this block leaves on it."""
    properties, markers = list(item.user_properties), list(item.own_markers)
    doctest = item.dtest if isinstance(item, pytest.DoctestItem) else None
    doctest_globals = dict(doctest.globs) if doctest else {}  # running a doctest clears them
    try:
        yield
    finally:
        item.user_properties[:] = properties
        item.own_markers[:] = markers
        item._report_sections.clear()
        if doctest:
            doctest.globs = doctest_globals
        if isinstance(item, pytest.Function) and item.cls:
            _drop_instance(item)


def _drop_instance(item: pytest.Function) -> None:
    """pytest makes a new instance of the test's class when the item has neither one, nor a method bound to one."""
    method = vars(item).get("_obj")
    # A plugin may have put a function of its own in the method's place, which must stay.
    if method is None or isinstance(getattr(method, "__self__", None), item.cls):
        vars(item).pop("_instance", None)
        item._obj = None
