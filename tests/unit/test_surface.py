"""What users have been given stays."""

import pytest

from support import surface


def test_the_public_surface_is_the_pinned_one():
    pinned, current = surface.pinned(), surface.current()
    assert list(surface.broken(pinned, current)) == []
    assert pinned == current, "If users need what is new, run scripts/pin-surface. If not, make it private."


@pytest.mark.parametrize(
    ("after", "problems"),
    [
        ("1.a 2.b= c=", []),
        ("1.a= 2.b= 3.c= d= **", []),
        ("1.a 2.b=", ["f() has lost c="]),
        ("1.a 2.b c=", ["f() has lost 2.b="]),
        ("1.a 2.c= 3.b=", ["f() has lost 2.b="]),
        ("1.a 2.b= c= d", ["f() now needs d"]),
        (None, ["f() is gone"]),
    ],
)
def test_only_what_would_break_a_caller_counts(after, problems):
    assert list(surface.broken({"f()": ["1.a", "2.b=", "c="]}, {"f()": after.split()} if after else {})) == problems
