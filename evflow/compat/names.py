"""What each of Airflow's names is in evflow, at every path that it has had."""

from collections import defaultdict

MODULES: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by Airflow's module, then name: "module:attribute"


def _add(source: str, names: str, paths: str) -> None:
    """`names` are in `evflow.SOURCE`, as `name` or `theirs=ours`. `paths` follow `airflow.`, and `.` is that itself."""
    for path in paths.split():
        for theirs, _, ours in (name.partition("=") for name in names.split()):
            MODULES[f"airflow.{path}".rstrip(".")][theirs] = f"evflow.{source}:{ours or theirs}"


_add("compat.dags", "DAG", ". models models.dag")
_add("compat.dags", "dag", "decorators models.dag")
_add("compat.dags", "DAG=SdkDAG dag=sdk_dag", "sdk sdk.definitions.dag")
_add("sdk.operator", "BaseOperator", "models models.baseoperator sdk")
_add("sdk.wiring", "chain chain_linear cross_downstream", "models.baseoperator sdk")
_add("sdk.groups", "TaskGroup", "utils.task_group sdk")
_add("sdk.groups", "task_group", "decorators sdk")
_add("operators.decorators", "task setup teardown", "decorators sdk")
_add("sdk.datasets", "Dataset", ". datasets")
_add("sdk.params", "Param", "models models.param sdk")
_add("sdk.variables", "Variable", "models sdk")
_add("hooks.base", "BaseHook", "hooks.base")
_add(
    "exceptions",
    "AirflowException=EvflowError AirflowSkipException=SkipTask AirflowFailException=FailTask",
    "exceptions",
)
_add("operators.bash", "BashOperator", "operators.bash operators.bash_operator")
_add(
    "operators.python",
    "PythonOperator BranchPythonOperator ShortCircuitOperator",
    "operators.python operators.python_operator",
)
_add(
    "operators.empty",
    "EmptyOperator DummyOperator=EmptyOperator",
    "operators.empty operators.dummy operators.dummy_operator",
)
_add("operators.branch", "BaseBranchOperator", "operators.branch")
_add("operators.datetime", "BranchDateTimeOperator", "operators.datetime")
_add("operators.weekday", "BranchDayOfWeekOperator", "operators.weekday")
_add("sdk.weekdays", "WeekDay", "utils.weekday")
_add("operators.latest_only", "LatestOnlyOperator", "operators.latest_only")
_add("core.trigger_rules", "TriggerRule", "utils.trigger_rule")
_add("compat.utilities", "days_ago", "utils.dates")
_add("compat.utilities", "apply_defaults", "utils.decorators")
_add("compat.configuration", "conf", "configuration")
_add("sdk.wiring", "Label", "utils.edgemodifier sdk")
