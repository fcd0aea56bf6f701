"""What can be asked of a session. Whatever the engine may not look up comes in with them."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from cutscore_schemas.validation import Count, Name, Seed

Milliseconds = Annotated[int, Field(strict=True, ge=0, lt=2**63)]


class _Command(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    time_ms: Milliseconds = 0  # since the Unix epoch


class StartSession(_Command):
    type: Literal["StartSession"] = "StartSession"
    session: Name
    seed: Seed
    examinee: Seed = 0  # tells apart the simulated examinees of one seed
    reference: Name | None = None  # the platform's opaque reference for the examinee


class RecordResponse(_Command):
    type: Literal["RecordResponse"] = "RecordResponse"
    position: Count
    item: Name
    score: Annotated[int, Field(strict=True)]


class CloseSession(_Command):
    type: Literal["CloseSession"] = "CloseSession"


Command = Annotated[StartSession | RecordResponse | CloseSession, Field(discriminator="type")]
