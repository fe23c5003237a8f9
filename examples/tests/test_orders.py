"""The demo's DAGs under test, as the example to copy. The fixture `evflow_kit` comes with evflow: just run pytest."""

import pytest

ORDERS = "order_id,currency,amount\n1,EUR,50\n2,USD,125\n"


@pytest.fixture
def kit(evflow_kit, pytestconfig):
    evflow_kit.load(pytestconfig.rootpath / "dags")
    evflow_kit.drop("examples/rates.csv", "currency,per_euro\nEUR,1\nUSD,1.25\n")
    return evflow_kit


def test_a_file_is_loaded_and_announced(kit):
    kit.drop("inbox/monday.csv", ORDERS)

    (run,) = kit.runs("load_orders")
    assert run.states == {"load": "success"}
    assert "Loaded 2 orders" in run.log("load")
    assert [event.extra for event in kit.events("warehouse://orders")] == [{"rows": 2}]


def test_the_report_needs_both_orders_and_rates(kit):
    kit.drop("inbox/monday.csv", ORDERS)
    kit.advance(days=3)
    assert kit.runs("revenue_report") == []
    assert "ecb://rates/eur" in kit.why("revenue_report")

    kit.emit("ecb://rates/eur")
    assert "Total: 150.00 EUR" in (kit.folder / "output/report.md").read_text()


def test_an_announcement_corrects_a_rate(kit):
    kit.drop("inbox/monday.csv", ORDERS)
    kit.emit("ecb://rates/eur", {"USD": 2.5})

    (run,) = kit.runs("revenue_report")
    assert run.result("fetch_rates") == {"EUR": 1, "USD": 2.5}


def test_a_patch_reaches_the_task(kit, monkeypatch):
    kit.drop("inbox/monday.csv", ORDERS)
    monkeypatch.setattr("orders.read_csv", lambda *_: [("EUR", 1), ("USD", 5)])
    kit.emit("ecb://rates/eur")

    assert "Total: 75.00 EUR" in (kit.folder / "output/report.md").read_text()


def test_a_bad_file_announces_nothing(kit):
    with kit.expect_failure("load"):
        kit.drop("inbox/monday.csv", "order_id,currency,amount\n1,EUR,fifty\n")

    assert "line 2: amount must look like 1250.50" in kit.runs("load_orders")[0].log("load")
    assert kit.deliveries("revenue_report") == []
