"""HTTP, S3, the file system and mail."""

from evflow.compat.names.table import add, standard

_OLD_SENSORS = "sensors operators operators.sensors"
_HTTP_OPERATOR = "providers.http.operators.http operators.http_operator operators"
_AMAZON = "providers.amazon.aws"

add("hooks.http", "HttpHook", "providers.http.hooks.http hooks.http_hook hooks")
add("operators.http", "HttpOperator SimpleHttpOperator=HttpOperator", _HTTP_OPERATOR)
add("sensors.http", "HttpSensor", f"providers.http.sensors.http sensors.http_sensor {_OLD_SENSORS}")

add("hooks.filesystem", "FSHook", f"{standard('hooks.filesystem')} contrib.hooks.fs_hook")

add("hooks.s3", "S3Hook", f"{_AMAZON}.hooks.s3 hooks.S3_hook hooks")
add("sensors.s3", "S3KeySensor", f"{_AMAZON}.sensors.s3 {_AMAZON}.sensors.s3_key sensors.s3_key_sensor {_OLD_SENSORS}")

add("operators.email", "EmailOperator", "providers.smtp.operators.smtp operators.email operators.email_operator")
add("operators.email", "EmailOperator", "operators")
add("hooks.smtp", "send_email send_email_smtp=send_email", "utils.email")
add("hooks.smtp", "SmtpHook", "providers.smtp.hooks.smtp")
