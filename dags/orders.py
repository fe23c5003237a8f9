"""The demo: a report in euros, which needs both the orders and the exchange rates.

1. `cp examples/orders.csv inbox/` has `load_orders` put the orders into output/warehouse.db.
2. `evflow emit ecb://rates/eur`, or the curl line that the server prints, announces new rates.
3. With both in, `revenue_report` writes output/report.md.
"""

import csv
import sqlite3
from contextlib import closing
from pathlib import Path

from evflow import Dataset, Files, dag, task

orders = Dataset("warehouse://orders")
rates = Dataset("ecb://rates/eur")

# Relative paths start from the folder that holds dags/.
RATE_FEED = Path("examples/rates.csv")
WAREHOUSE = Path("output/warehouse.db")
REPORT = Path("output/report.md")


def read_csv(path, *columns):
    """The named columns of each row that is not blank."""
    with open(path, newline="", encoding="utf-8-sig") as file:
        rows = [[cell.strip() for cell in row] for row in csv.reader(file) if any(map(str.strip, row))]
    header = [name.lower() for name in rows[0]] if rows else []
    if missing := [name for name in columns if name not in header]:
        raise ValueError(f"{path} must be comma-separated, and its first line must name the columns {missing}")
    if uneven := [row for row in rows if len(row) != len(header)]:
        raise ValueError(f"{path} has {len(header)} columns, but the row {uneven[0]} does not")
    return [[row[header.index(name)] for name in columns] for row in rows[1:]]


@dag(schedule=Files("inbox/*.csv"))
def load_orders():
    """Loads each CSV file that lands in inbox/."""

    @task(outlets=[orders])
    def load(events, outlet_events):
        path = events[0].extra["path"]
        rows = [
            (order_id, currency.upper(), float(amount))
            for order_id, currency, amount in read_csv(path, "order_id", "currency", "amount")
        ]
        WAREHOUSE.parent.mkdir(exist_ok=True)
        # Replacing by id makes it harmless to load a file twice, as may happen after a crash.
        with closing(sqlite3.connect(WAREHOUSE)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS orders (order_id TEXT PRIMARY KEY, currency TEXT, amount REAL)")
            db.executemany("INSERT OR REPLACE INTO orders VALUES (?, ?, ?)", rows)
        print(f"Loaded {len(rows)} orders from {path}")
        outlet_events[orders].extra = {"rows": len(rows)}

    load()


@dag(schedule=orders & rates, max_active_runs=1)
def revenue_report():
    """Reports revenue in euros, once there are both new orders and new rates."""

    @task
    def fetch_rates(events):
        """Units per euro. An announcement can correct the feed, with an extra such as {"USD": 1.1}."""
        per_euro = {currency.upper(): float(rate) for currency, rate in read_csv(RATE_FEED, "currency", "per_euro")}
        for event in events:
            if event.dataset_uri == rates.uri:
                per_euro |= {
                    currency: float(event.extra[currency]) for currency in per_euro.keys() & event.extra.keys()
                }
        return per_euro

    @task
    def write_report(per_euro):
        with closing(sqlite3.connect(WAREHOUSE)) as db:
            totals = db.execute("SELECT currency, count(*), sum(amount) FROM orders GROUP BY 1 ORDER BY 1").fetchall()
        if unknown := [currency for currency, _, _ in totals if currency not in per_euro]:
            raise ValueError(f"{RATE_FEED} has no rate for {unknown}")
        lines = ["# Revenue", "", "| Currency | Orders | Amount | In euros |", "|---|--:|--:|--:|"]
        lines += [
            f"| {name} | {count} | {total:,.2f} | {total / per_euro[name]:,.2f} |" for name, count, total in totals
        ]
        lines += ["", f"Total: {sum(total / per_euro[name] for name, _, total in totals):,.2f} EUR", ""]
        REPORT.write_text("\n".join(lines))
        print(f"Wrote {REPORT}")

    write_report(fetch_rates())


load_orders()
revenue_report()
