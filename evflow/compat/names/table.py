from collections import defaultdict

MODULES: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by Airflow's module, then name: "module:attribute"

# Modules that offer all of airflow.sdk. Providers import from the second, to suit both versions.
_LIKE_SDK = ["sdk", "providers.common.compat.sdk"]


def add(source: str, names: str, paths: str) -> None:
    """`names` are in `evflow.SOURCE`, as `name` or `theirs=ours`. `paths` follow `airflow.`, and `.` is that itself."""
    for path in paths.split():
        for module in _LIKE_SDK if path == "sdk" else [path]:
            for theirs, _, ours in (name.partition("=") for name in names.split()):
                MODULES[f"airflow.{module}".rstrip(".")][theirs] = f"evflow.{source}:{ours or theirs}"


def standard(*modules: str) -> str:
    """The paths of modules that Airflow 3 has moved to its standard provider, before and after."""
    return " ".join(f"{module} providers.standard.{module}" for module in modules)
