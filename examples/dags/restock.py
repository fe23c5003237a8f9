"""Waits for the day's stock count in a database, and branches on it.

evflow connections add shop --conn-uri sqlite://shop.db
evflow dags test restock
"""

from evflow import DAG, EmptyOperator
from evflow.operators.sql import BranchSQLOperator, SQLExecuteQueryOperator
from evflow.sensors.sql import SqlSensor

with DAG("restock", default_args={"conn_id": "shop", "parameters": {"day": "{{ ds }}"}}):
    table = SQLExecuteQueryOperator(task_id="table", sql="CREATE TABLE IF NOT EXISTS stock (day, item, units)")
    # Another system would do this.
    count = SQLExecuteQueryOperator(task_id="count", sql="INSERT INTO stock VALUES (:day, 'nuts', 4)")

    counted = SqlSensor(task_id="counted", sql="SELECT count(*) FROM stock WHERE day = :day", poke_interval=1)
    is_low = BranchSQLOperator(
        task_id="is_low",
        sql="SELECT min(units) < 10 FROM stock WHERE day = :day",
        follow_task_ids_if_true="order_more",
        follow_task_ids_if_false="enough",
    )

    table >> [count, counted]
    counted >> is_low >> [EmptyOperator(task_id="order_more"), EmptyOperator(task_id="enough")]
