"""The common.sql, sqlite, postgres and mysql providers."""

from evflow.compat.names.table import add

_COMMON = "providers.common.sql"

add("hooks.sql", "DbApiHook", f"{_COMMON}.hooks.sql hooks.dbapi hooks.dbapi_hook hooks")
add("hooks.sql", "fetch_all_handler fetch_one_handler", f"{_COMMON}.hooks.sql {_COMMON}.hooks.handlers")

for _database, _name in {"sqlite": "Sqlite", "postgres": "Postgres", "mysql": "MySql"}.items():
    _provider = f"providers.{_database}"
    add(f"hooks.{_database}", f"{_name}Hook", f"{_provider}.hooks.{_database} hooks.{_database}_hook hooks")
    add("operators.sql", f"{_name}Operator", f"{_provider}.operators.{_database} operators.{_database}_operator")
    add("operators.sql", f"{_name}Operator", "operators")

_OPERATORS = f"{_COMMON}.operators.sql operators.sql"

add("operators.sql", "BaseSQLOperator SQLExecuteQueryOperator SQLOperator BranchSQLOperator", _OPERATORS)
add("operators.sql", "SQLCheckOperator SQLValueCheckOperator", _OPERATORS)
add("operators.sql", "BranchSqlOperator=BranchSQLOperator", "operators.sql_branch_operator")
_CHECKS = "CheckOperator=SQLCheckOperator ValueCheckOperator=SQLValueCheckOperator"
add("operators.sql", _CHECKS, "operators.check_operator operators")
_TRANSFER = "operators.generic_transfer"
add(_TRANSFER, "GenericTransfer", f"{_TRANSFER} {_COMMON}.{_TRANSFER} providers.standard.{_TRANSFER} operators")

add("sensors.sql", "SqlSensor", f"{_COMMON}.sensors.sql sensors.sql sensors.sql_sensor sensors operators.sensors")
