"""Datasets and their events."""

from aiohttp import web

from evflow.core import holds
from evflow.core.bus import Posted
from evflow.core.history import EventDetail
from evflow.core.inputs import PostEvent
from evflow.core.names import normalise_uri
from evflow.core.plain import Json
from evflow.core.records import Delivery
from evflow.core.refusals import UnknownDataset
from evflow.core.state import LiveDataset, State
from evflow.core.states import DeliveryState
from evflow.store import queries
from evflow.store.queries import Listing
from evflow.web.http import BACKEND, PREFIX, Problem, page, reply, time
from evflow.web.reading import PAGING, Body, Query, read_label
from evflow.web.runs import RUN, requested_run

routes = web.RouteTableDef()

_SOURCE_FILTERS = ("source_dag_id", "source_task_id", "source_run_id")
# Events are ordered by their sequence number, which unlike the clock never goes back.
_EVENT_ORDERS = {"timestamp": "id", "id": "id"} | {name: name for name in (*_SOURCE_FILTERS, "source_map_index")}


@routes.post(f"{PREFIX}/datasets/events")
async def post_event(request: web.Request) -> web.Response:
    backend = request.app[BACKEND]
    Query(request)
    body = await Body.of(request, "dataset_uri", "extra", "partition", "fingerprint")
    key = request.headers.get("Idempotency-Key")
    posted: Posted = await backend.engine.submit(
        PostEvent(
            uri=_read_uri(body.require("dataset_uri", str)),
            extra=body.get("extra", dict) or {},
            partition=body.label("partition"),
            fingerprint=body.label("fingerprint"),
            idempotency_key=None if key is None else read_label("Idempotency-Key", key),
        )
    )
    view = _event_view(backend.engine.state, posted.detail)
    return reply(view | {"duplicate": posted.duplicate})


@routes.get(f"{PREFIX}/datasets/events")
async def list_events(request: web.Request) -> web.Response:
    query = Query(request, *PAGING, *_SOURCE_FILTERS, "source_map_index", "dataset_id", "dataset_uri")
    listing = query.listing(_EVENT_ORDERS, "id")
    for name in _SOURCE_FILTERS:
        listing.where(f"{name} = ?", query.text(name))
    listing.where("source_map_index = ?", query.integer("source_map_index", least=-1))
    listing.where("dataset_id = ?", query.integer("dataset_id"))
    if (text := query.text("dataset_uri")) is not None:
        uri = _read_uri(text)
        if not (dataset := request.app[BACKEND].engine.state.datasets.get(uri)):
            raise UnknownDataset(uri)
        listing.where("dataset_id = ?", dataset.record.id)
    return await _events_page(request, listing)


@routes.get(f"{RUN}/upstreamDatasetEvents")
async def list_run_events(request: web.Request) -> web.Response:
    listing = Listing("id")
    listing.where("id IN (SELECT event_id FROM run_events WHERE run = ?)", (await requested_run(request)).id)
    return await _events_page(request, listing)


@routes.get(f"{PREFIX}/datasets")
async def list_datasets(request: web.Request) -> web.Response:
    query = Query(request, *PAGING, "uri_pattern", "dag_ids")
    pattern, dag_ids = (query.text("uri_pattern") or "").lower(), query.texts("dag_ids")
    datasets = [
        {"id": each.record.id, "uri": uri, "created_at": each.record.created_at, "updated_at": each.record.updated_at}
        for uri, each in request.app[BACKEND].engine.state.datasets.items()
        if each.mentioned_by and pattern in uri.lower() and (not dag_ids or each.mentioned_by.keys() & dag_ids)
    ]
    shown = query.page_of(datasets, ["id", "uri", "created_at", "updated_at"])
    live = request.app[BACKEND].engine.state.datasets
    return page("datasets", [_dataset_view(live[each["uri"]]) for each in shown], len(datasets))


@routes.get(f"{PREFIX}/datasets/{{uri:.+}}")
async def get_dataset(request: web.Request) -> web.Response:
    uri = _read_uri(request.match_info["uri"])
    dataset = request.app[BACKEND].engine.state.datasets.get(uri)
    if dataset is None or not dataset.mentioned_by:
        raise UnknownDataset(uri)
    return reply(_dataset_view(dataset))


def _read_uri(text: str) -> str:
    try:
        return normalise_uri(text, "dataset_uri")
    except ValueError as error:
        raise Problem(400, f"{error}.") from None


async def _events_page(request: web.Request, listing: Listing) -> web.Response:
    backend = request.app[BACKEND]
    details, total = await backend.store.read(queries.list_events, listing)
    return page("dataset_events", [_event_view(backend.engine.state, detail) for detail in details], total)


def _dataset_view(dataset: LiveDataset) -> Json:
    record = dataset.record
    times = {"created_at": time(record.created_at), "updated_at": time(record.updated_at)}
    return {
        "id": record.id,
        "uri": record.uri,
        "extra": record.extra,
        **times,
        "consuming_dags": [{"dag_id": dag_id, **times} for dag_id in dataset.consumers],
        "producing_tasks": [
            {"dag_id": dag_id, "task_id": task.task_id, **times}
            for dag_id, dag in dataset.mentioned_by.items()
            for task in dag.spec.graph.tasks.values()
            if record.uri in task.outlets
        ],
    }


def _event_view(state: State, detail: EventDetail) -> dict[str, Json]:
    event = detail.event
    consumed_by = {(delivery.dag_id, delivery.run_id) for delivery in detail.deliveries}
    return {
        "id": event.id,
        "dataset_id": event.dataset_id,
        "dataset_uri": event.dataset_uri,
        "timestamp": time(event.timestamp),
        "extra": event.extra,
        "partition": event.partition,
        "fingerprint": event.fingerprint,
        "source": event.source,
        "source_dag_id": event.source_dag_id,
        "source_run_id": event.source_run_id,
        "source_task_id": event.source_task_id,
        "source_map_index": event.source_map_index,
        "deliveries": [_delivery_view(state, delivery) for delivery in detail.deliveries],
        "created_dagruns": [
            {
                "dag_id": run.dag_id,
                "dag_run_id": run.run_id,
                "state": run.state,
                "logical_date": time(run.logical_date),
                "start_date": time(run.started_at),
                "end_date": time(run.ended_at),
                "data_interval_start": time(run.interval.start),
                "data_interval_end": time(run.interval.end),
            }
            for run in detail.runs
            if (run.dag_id, run.run_id) in consumed_by
        ],
    }


def _delivery_view(state: State, delivery: Delivery) -> Json:
    reason = delivery.reason
    if delivery.state is DeliveryState.PENDING:
        reason = holds.delivery_hold(state, state.dags[delivery.dag_id]) or "a run is about to take it"
    return {"dag_id": delivery.dag_id, "state": delivery.state, "reason": reason, "dag_run_id": delivery.run_id}
