"""The messages of 1EdTech Computer Adaptive Testing 1.0.

Field names are the protocol's. Fields that are not listed are accepted and ignored.
"""

from base64 import b64encode
from datetime import datetime
from typing import Annotated, Any

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, SkipValidation

IMS_ROOT = "/ims/cat/v1p0"
SCOPE_ROOT = "https://purl.imsglobal.org/cat/v1p0/scope/"

# Lists are checked on the API's event loop, so each has a limit and stops at its first fault.
MAX_RESULTS = 10_000
MAX_VALUES = 100

_MINOR_CODES = {
    401: "unauthorisedrequest",
    403: "forbidden",
    404: "unknownobject",
    429: "server_busy",
    500: "internal_server_error",
    503: "server_busy",
}


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


class Section(BaseModel):
    model_config = _example(sectionConfiguration=b64encode(b'{"design": "example"}').decode())

    sectionConfiguration: Base64Bytes
    qtiUsagedata: Any = None
    qtiMetadata: Any = None

    def kept(self) -> "Section":
        """Return what is given back later: the parts that are in the standard's own form."""
        usage, metadata = self.qtiUsagedata, self.qtiMetadata
        forms = {
            "qtiUsagedata": usage if usage and isinstance(usage, str) else None,
            "qtiMetadata": metadata if isinstance(metadata, dict) else None,  # TAO sends text
        }
        return self.model_copy(update=forms)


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
    model_config = _example(priorData=[])

    priorData: Annotated[list[Prior], Field(max_length=MAX_RESULTS, fail_fast=True)] | None = None
    personalNeedsAndPreferences: Any = None


class Value(BaseModel):
    value: Any = None
    baseType: Any = None


Values = Annotated[list[Value], Field(max_length=MAX_VALUES, fail_fast=True)]


class Variable(BaseModel):
    identifier: str
    cardinality: Any = "single"
    baseType: Any = None
    value: Values | None = None


class CandidateResponse(BaseModel):
    value: Values | None = None


class ResponseVariable(Variable):
    candidateResponse: CandidateResponse | None = None


class Outcomes(BaseModel):
    outcomeVariables: Annotated[list[Variable], Field(max_length=MAX_VALUES, fail_fast=True)] | None


class ItemResult(BaseModel):
    """Only an awaited item's result is read, so only that one's parts are checked."""

    identifier: str
    datestamp: Any = None
    sessionStatus: Any = None
    outcomeVariables: SkipValidation[list[Variable] | None] = None
    responseVariables: SkipValidation[list[ResponseVariable] | None] = None


class ItemResults(BaseModel):
    itemResult: Annotated[list[ItemResult], Field(max_length=MAX_RESULTS, fail_fast=True)]


_RIGHT = {"identifier": "SCORE", "value": [{"value": "1"}]}


class Results(BaseModel):
    model_config = _example(
        assessmentResult={"itemResult": [{"identifier": "M1", "outcomeVariables": [_RIGHT]}]},
        sessionState="1:M1",
    )

    assessmentResult: ItemResults
    sessionState: Annotated[str, Field(pattern=r"^(?s:ended|[1-9][0-9]{0,5}:.+|\{.+\})$")]


class NextItems(Items):
    stageLength: int


class TestResult(BaseModel):
    identifier: str
    datestamp: datetime
    outcomeVariables: list[Variable]


class AssessmentResult(BaseModel):
    testResult: TestResult | None = None


class Stage(BaseModel):
    """The reply to a new session, and to results."""

    sessionIdentifier: str
    nextItems: NextItems
    sessionState: str
    assessmentResult: AssessmentResult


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
