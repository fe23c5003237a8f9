"""Waits until a shop's API says that the day's export is done and the file is in S3, and then downloads it.

Copy this into dags/, and add its two connections:

    evflow connections add shop --conn-uri https://USER:PASSWORD@shop.example.com/api
    evflow connections add aws_default --conn-type aws --conn-login KEY --conn-password SECRET
"""

from datetime import timedelta

from evflow import Dataset, dag, task
from evflow.hooks.s3 import S3Hook
from evflow.sensors.http import HttpSensor
from evflow.sensors.s3 import S3KeySensor

EXPORT = "s3://exports/orders/{{ ds }}.csv"


@dag(default_args={"timeout": timedelta(hours=6), "poke_interval": 60})
def fetch_export():
    announced = HttpSensor(
        task_id="announced",
        http_conn_id="shop",
        endpoint="exports/{{ ds }}",
        response_check=lambda response: response.json()["state"] == "done",
    )
    stored = S3KeySensor(task_id="stored", bucket_key=EXPORT)

    @task(outlets=[Dataset("shop://exports")])
    def download(url):
        return S3Hook().download_file(url, local_path="downloads", preserve_file_name=True)

    announced >> stored >> download(EXPORT)


fetch_export()
