"""Fetches each day's exchange rates into PostgreSQL, which starts a second DAG that keeps the latest of each currency.

Copy this into dags/, install evflow's extra `postgres`, and add its two connections:

    evflow connections add bank --conn-uri https://bank.example.com/api
    evflow connections add warehouse --conn-uri postgres://USER:PASSWORD@localhost/warehouse

The bank answers `rates/2026-01-30` with JSON such as {"rates": {"GBP": 0.8, "USD": 1.25}}.
"""

from datetime import datetime

from evflow import Dataset, dag, task
from evflow.hooks.postgres import PostgresHook
from evflow.operators.http import HttpOperator
from evflow.operators.sql import SQLExecuteQueryOperator

euro_rates = Dataset("warehouse://euro_rates")


@dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False, max_active_runs=1)
def import_rates():
    fetch = HttpOperator(
        task_id="fetch",
        http_conn_id="bank",
        method="GET",
        endpoint="rates/{{ ds }}",
        response_filter=lambda response: response.json()["rates"],
        retries=3,
    )

    @task(outlets=[euro_rates])
    def store(rates, ds):
        warehouse = PostgresHook("warehouse")
        warehouse.run(
            "CREATE TABLE IF NOT EXISTS euro_rates (day date, currency text, rate numeric, PRIMARY KEY (day, currency))"
        )
        rows = [(ds, currency, rate) for currency, rate in rates.items()]
        # With `replace`, a day can be run again.
        warehouse.insert_rows("euro_rates", rows, ["day", "currency", "rate"], replace=True)

    store(fetch.output)


@dag(schedule=euro_rates, max_active_runs=1)
def publish_rates():
    SQLExecuteQueryOperator(
        task_id="rebuild",
        conn_id="warehouse",
        sql=[  # one transaction, so readers never miss the table
            "DROP TABLE IF EXISTS latest_rates",
            "CREATE TABLE latest_rates AS SELECT DISTINCT ON (currency) * FROM euro_rates ORDER BY currency, day DESC",
        ],
    )


import_rates()
publish_rates()
