"""Health, version and import errors."""

from aiohttp import web

from evflow import __version__
from evflow.core.plain import Json
from evflow.core.records import ImportFailure
from evflow.server.clock import now
from evflow.server.server import Backend
from evflow.web.http import BACKEND, PREFIX, Problem, page, reply, time
from evflow.web.reading import PAGING, Query, read_integer

routes = web.RouteTableDef()


@routes.get("/health")
@routes.get(f"{PREFIX}/health")
async def health(request: web.Request) -> web.Response:
    """Airflow's four components are all this one process."""
    is_healthy = request.app[BACKEND].engine.fault is None
    status = {"status": "healthy" if is_healthy else "unhealthy"}
    parts = {
        name: status | {f"latest_{name}_heartbeat": time(now())} for name in ("scheduler", "triggerer", "dag_processor")
    }
    return reply({"metadatabase": status, **parts}, status=200 if is_healthy else 503)


@routes.get(f"{PREFIX}/version")
async def version(request: web.Request) -> web.Response:
    return reply({"version": __version__, "git_version": None})


@routes.get(f"{PREFIX}/importErrors")
async def list_import_errors(request: web.Request) -> web.Response:
    backend = request.app[BACKEND]
    errors = [_view(backend, failure) for failure in backend.engine.state.import_failures.values()]
    shown = Query(request, *PAGING).page_of(errors, ["import_error_id", "timestamp", "filename"])
    return page("import_errors", shown, len(errors))


@routes.get(f"{PREFIX}/importErrors/{{id}}")
async def get_import_error(request: web.Request) -> web.Response:
    backend, wanted = request.app[BACKEND], read_integer("The import error's id", request.match_info["id"])
    for failure in backend.engine.state.import_failures.values():
        if failure.id == wanted:
            return reply(_view(backend, failure))
    raise Problem(404, f"There is no import error {wanted}. It may have been fixed.")


def _view(backend: Backend, failure: ImportFailure) -> Json:
    return {
        "import_error_id": failure.id,
        "timestamp": time(failure.timestamp),
        "filename": str(backend.settings.dags / failure.file),
        "stack_trace": failure.message,
    }
