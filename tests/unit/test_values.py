from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import ip_address, ip_network
from pathlib import Path
from uuid import UUID

import pytest

from evflow.exceptions import EvflowError
from evflow.protocol import values


@pytest.mark.parametrize(
    "value",
    [
        *(0, False, "", "grüße ✓", 2**70, float("inf"), (1, "two"), {"a": [1, None]}, {(1, 2)}, frozenset("a")),
        *(datetime(2026, 1, 2, 3, 4, 5, 6, UTC), datetime(2026, 1, 2), date(2026, 1, 2), time(3, 4)),
        *(timedelta(days=1, microseconds=1), Decimal("1.50"), UUID(int=1), Path("/a/b"), b"\xff\x00"),
        {"$type": "date", "value": [date(2026, 1, 2)]},
    ],
    ids=repr,
)
def test_values_come_back_as_they_went(value):
    assert repr(values.decode(values.encode(value))) == repr(value)


def test_as_in_airflow_keys_become_strings_and_inner_tuples_lists():
    assert values.decode(values.encode({1: (2, 3), None: 4})) == {"1": [2, 3], "null": 4}


def test_addresses_and_networks_become_text():
    assert values.decode(values.encode([ip_address("::1"), ip_network("10.0.0.0/8")])) == ["::1", "10.0.0.0/8"]


def test_what_cannot_be_passed_is_named():
    loop = []
    loop.append(loop)
    for value, message in [(object(), "type object"), ({(1,): 1}, "keys of type tuple"), (loop, "contains itself")]:
        with pytest.raises(EvflowError, match=message):
            values.encode(value)
    with pytest.raises(EvflowError, match="the limit is 16,777,216"):
        values.encode("x" * values.MAX_VALUE_BYTES)


def test_the_items_of_a_set_come_in_an_order_that_no_hash_decides():
    mixed = {"b", "a", 10, 9, None, ("x", 1), frozenset("zy"), frozenset("za")}
    assert values.items_of(mixed) == [None, frozenset("az"), frozenset("yz"), 9, 10, "a", "b", ("x", 1)]
