"""The routes of the scope `configure`: designs, withdrawals and studies."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from cutscore_schemas.http.api import (
    PublishedDesign,
    PublishedDesigns,
    PublishedVersion,
    StudyProgress,
    StudyResults,
    Withdrawal,
    Withdrawn,
)
from cutscore_workers.api import background
from cutscore_workers.api.guard import LARGE_BODY_BYTES, GuardedRoute, needs
from cutscore_workers.api.service import service

router = APIRouter(prefix="/v1", tags=["Configure"], route_class=GuardedRoute)

# The other routes' examples name this design, its opening item and its last.
DESIGN_EXAMPLE = {
    "name": "example",
    "cutscores": [0.5],
    "bank": {"D": 1.702, "items": [{"id": f"M{n}", "a": 1.1, "b": n / 4} for n in range(1, 7)]},
    "content": {"opening": ["M1"]},
    "stopping": {"method": "sprt", "delta": 0.2, "max_items": 4},
    "time": {"limit_minutes": 60},
}
STUDY_EXAMPLE = {"design": DESIGN_EXAMPLE, "seed": 1, "examinees": {"n": 1000}}


def _takes_settings(example: dict[str, Any]) -> dict[str, Any]:
    """Describe a route that reads its large body itself, off the event loop."""
    content = {"application/json": {"schema": {"type": "object"}, "example": example}}
    return needs("configure", LARGE_BODY_BYTES, requestBody={"required": True, "content": content})


@router.post("/designs", status_code=201, openapi_extra=_takes_settings(DESIGN_EXAMPLE))
async def publish_design(
    request: Request,
    accept_shift: Annotated[bool, Query(description="Even if the standard moves.")] = False,
    restore: Annotated[bool, Query(description="Withdrawn items that it is refused for.")] = False,
) -> PublishedVersion:
    """Publish a design, with its items inline. Open sessions keep the version they started on.

    A version that would move the passing standard, where its cutscore does not, gets 409.
    """
    asked = await request.body(), accept_shift, restore
    return await service(request).in_background(background.publish, *asked)


@router.get("/designs", openapi_extra=needs("configure"))
def list_designs(request: Request) -> PublishedDesigns:
    """List each published name, and the design that its new sessions get."""
    published = service(request).store.designs.published().items()
    return PublishedDesigns(designs=[PublishedDesign(name=n, design=d) for n, d in published])


@router.post("/withdrawals", openapi_extra=needs("configure", 2**20))
def withdraw_items(request: Request, asked: Withdrawal) -> Withdrawn:
    """Stop issuing items at once, in open sessions too. The reply lists all that are withdrawn."""
    store = service(request).store
    design = store.designs.resolve(asked.design)
    others = store.withdrawals.withdraw(design, asked.items, only_this_name=asked.only_this_name)
    return Withdrawn(design=design.name, items=store.withdrawals.items(design), also_from=others)


@router.post("/studies", status_code=202, openapi_extra=_takes_settings(STUDY_EXAMPLE))
async def submit_study(request: Request) -> StudyProgress:
    """Queue a study, with its design inline. The same study again gets the same id."""
    return await service(request).in_background(background.submit, await request.body())


@router.get("/studies/{study}", openapi_extra=needs("configure"))
async def follow_study(request: Request, study: str) -> StudyProgress:
    """Report progress. Ask until it has finished: asking also queues lost shards again."""
    return await service(request).in_background(background.follow, study)


@router.get(
    "/studies/{study}/results", response_model=StudyResults, openapi_extra=needs("configure")
)
async def collect_study(request: Request, study: str) -> Response:
    """Give the results, or 409 if unfinished. A minute after this, the store deletes them."""
    return Response(
        await service(request).in_background(background.collect, study),
        media_type="application/json",
    )


@router.delete("/studies/{study}", status_code=204, openapi_extra=needs("configure"))
async def discard_study(request: Request, study: str) -> None:
    """Stop a study, and delete what it has stored."""
    await service(request).in_background(background.discard, study)
