"""Airflow's exceptions and warnings that have no twin in evflow."""

from evflow.exceptions import EvflowError


class AirflowBadRequest(EvflowError):
    pass


class AirflowConfigException(EvflowError):
    pass


class AirflowOptionalProviderFeatureException(EvflowError):
    pass


class AirflowProviderDeprecationWarning(DeprecationWarning):
    pass


class RemovedInAirflow3Warning(DeprecationWarning):
    pass
