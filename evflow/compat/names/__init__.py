"""What each of Airflow's names is in evflow, at every path that it has had. Each module here fills in one part."""

from evflow.compat.names import authoring, operators, sensors, services, sql, utilities
from evflow.compat.names.table import MODULES

__all__ = ["MODULES", "authoring", "operators", "sensors", "services", "sql", "utilities"]
