from itertools import combinations

import pytest

from evflow.worker._log_filter import masked


@pytest.mark.parametrize(
    ("secrets", "text", "expected"),
    [
        ([b"hunter22"], b"a hunter22 hunhunter22 hunter2", b"a *** hun*** hunter2"),
        ([b"abab"], b"ababab aabab", b"***ab a***"),
        ([b"pass", b"password"], b"password pass passw", b"*** *** ***w"),
        ([b"one\ntwo"], b"one\none\ntwo\n", b"one\n***\n"),
    ],
)
def test_it_does_not_matter_where_output_is_cut(secrets, text, expected):
    for first, second in combinations(range(len(text) + 1), 2):
        held = dict.fromkeys(secrets, b"")
        start = masked(text[:first], held) + masked(text[first:second], held)
        assert start + masked(text[second:], held, is_last=True) == expected


def test_only_what_may_start_a_secret_is_held_back():
    assert masked(b"50% done, hun", {b"hunter22": b""}) == b"50% done, "
