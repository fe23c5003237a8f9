"""Edges between empty, nested and decorated groups, with labels, and repeated ids."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task, task_group
from airflow.models.baseoperator import chain, chain_linear
from airflow.operators.empty import EmptyOperator
from airflow.utils.edgemodifier import Label
from airflow.utils.task_group import TaskGroup


def empty(name, **options):
    return EmptyOperator(task_id=name, **options)


@task
def step(x=None):
    pass


@task_group(default_args={"retries": 3})
def returns_task():
    step()
    return step()


@task_group
def returns_nothing(x=None):
    step(step(x))


with DAG("graph_group_wiring", start_date=datetime(2024, 1, 1), schedule=None):
    with TaskGroup("hollow") as hollow:
        pass
    empty("a") >> hollow >> empty("b")
    with TaskGroup("outer", default_args={"retries": 1}) as outer:
        with TaskGroup("inner", prefix_group_id=False) as inner:
            empty("c") >> empty("d")
        inner >> empty("e")
        empty("f")
    empty("g") >> Label("in") >> outer >> Label("out") >> [empty("h"), empty("i")]
    empty("j") >> returns_task() >> returns_nothing() >> returns_nothing(step())
    late = TaskGroup("late")
    empty("k") >> late >> empty("l")
    empty("m", task_group=late)
    chain(empty("n"), [returns_nothing(), empty("o")], [Label("x"), Label("y")], [empty("p"), empty("q")])
    chain_linear([empty("r"), empty("s")], [empty("t"), empty("u")], empty("v"))
    [empty("w"), empty("x")] >> Label("z") >> empty("y")
    empty("z") << Label("back") << empty("zz")
    step.override(task_id="step__5")()
    step()
    with TaskGroup("twice") as twice:
        first = empty("first")
        first >> outer
        empty("second")
    twice >> empty("end")
