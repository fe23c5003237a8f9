"""map, zip and concat of results, and mapping over a dict."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.exceptions import AirflowSkipException


@task
def give(value):
    return value


@task
def use(x):
    return repr(x)


def skip_two(x):
    if x == 2:
        raise AirflowSkipException
    return -x


with DAG("map_transforms", start_date=datetime(2024, 1, 1), schedule=None):
    numbers, letters = give([1, 2]), give({"a": 1})
    use.override(task_id="mapped").expand(x=numbers.map(skip_two))
    use.override(task_id="zipped").expand(x=numbers.zip(give([3]), fillvalue=0))
    use.override(task_id="joined").expand(x=numbers.concat(letters))
    use.override(task_id="of_dict").expand(x=letters)
    use.override(task_id="templated").expand(x=["{{ ds }}"])
