"""The messages of 1EdTech Computer Adaptive Testing 1.0, as far as we use them.

Field names are the protocol's. Fields that are not listed are accepted and ignored.
"""

from typing import Annotated, Any

from pydantic import Base64Bytes, BaseModel, Field

IMS_ROOT = "/ims/cat/v1p0"
SCOPE_ROOT = "https://purl.imsglobal.org/cat/v1p0/scope/"

_MINOR_CODES = {
    401: "unauthorisedrequest",
    403: "forbidden",
    404: "unknownobject",
    429: "server_busy",
    500: "internal_server_error",
    503: "server_busy",
}


class Section(BaseModel):
    sectionConfiguration: Base64Bytes


class SectionCreated(BaseModel):
    sectionIdentifier: str


class Items(BaseModel):
    itemIdentifiers: list[str]


class SectionContents(BaseModel):
    section: Section
    items: Items


class Prior(BaseModel):
    key: str
    value: Any = None


class Candidate(BaseModel):
    priorData: list[Prior] | None = None


class Value(BaseModel):
    value: Any = None
    baseType: Any = None


class Variable(BaseModel):
    identifier: str
    cardinality: Any = "single"
    baseType: Any = None
    value: list[Value] = []


class ItemResult(BaseModel):
    identifier: str
    outcomeVariables: list[Variable] = []


class ItemResults(BaseModel):
    itemResult: list[ItemResult]


class Results(BaseModel):
    assessmentResult: ItemResults
    sessionState: Annotated[str, Field(pattern=r"^(?s:ended|[1-9][0-9]{0,5}:.+)$")]


class NextItems(Items):
    stageLength: int


class Stage(BaseModel):
    sessionIdentifier: str
    nextItems: NextItems
    sessionState: str
    assessmentResult: dict[str, Any] = {}


class Failure(BaseModel):
    imsx_codeMajor: str = "failure"
    imsx_severity: str = "error"
    imsx_description: str
    imsx_codeMinor: dict[str, list[dict[str, str]]]


def failure(status: int, description: str) -> Failure:
    field = {
        "imsx_codeMinorFieldName": "cutscore",
        "imsx_codeMinorFieldValue": _MINOR_CODES.get(status, "invaliddata"),
    }
    return Failure(imsx_description=description, imsx_codeMinor={"imsx_codeMinorField": [field]})
