"""Publish and list designs."""

from typing import Any

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from pydantic_core import from_json

from cutscore_schemas.api import PublishedDesign, PublishedDesigns
from cutscore_schemas.errors import CutscoreError
from cutscore_schemas.readers.design import parse_design
from cutscore_workers.api.guard import LARGE_BODY_BYTES, GuardedRoute, needs
from cutscore_workers.api.service import service
from cutscore_workers.store import room

router = APIRouter(prefix="/v1/designs", tags=["Configure"], route_class=GuardedRoute)

EXAMPLE = {
    "name": "example",
    "cutscores": [0.5],
    "bank": {"D": 1.702, "items": [{"id": "M1", "a": 1.1, "b": 0.4}, {"id": "M2", "b": 0.7}]},
    "stopping": {"method": "sprt", "delta": 0.2},
}


def takes_settings(example: dict[str, Any]) -> dict[str, Any]:
    """For a route that reads its large body itself, off the event loop."""
    content = {"application/json": {"schema": {"type": "object"}, "example": example}}
    return needs("configure", LARGE_BODY_BYTES, requestBody={"required": True, "content": content})


def read_json(body: bytes, source: str) -> dict[str, Any]:
    try:
        settings = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise CutscoreError(f"{source}: not JSON: {error}") from None
    if not isinstance(settings, dict):
        raise CutscoreError(f"{source}: expected a JSON object")
    return settings


@router.post("", status_code=201, openapi_extra=takes_settings(EXAMPLE))
async def publish_design(request: Request) -> PublishedDesign:
    """Publish a design, with its items inline. Open sessions keep the version they started on."""
    store = service(request).store

    def publish(body: bytes) -> PublishedDesign:
        room.require_room(room.fullness(store.redis), room.NEW_SESSIONS, "new designs")
        settings = read_json(body, "design")
        design = parse_design(settings, "design", folder=None)
        if "name" not in settings:  # the default name could replace another exam
            raise CutscoreError("design: name is required")
        store.designs.publish(design)
        return PublishedDesign(name=design.name, design=design.digest)

    return await run_in_threadpool(publish, await request.body())


@router.get("", openapi_extra=needs("configure"))
def list_designs(request: Request) -> PublishedDesigns:
    """Each published name, and the design that its new sessions get."""
    published = service(request).store.designs.published().items()
    return PublishedDesigns(designs=[PublishedDesign(name=n, design=d) for n, d in published])
