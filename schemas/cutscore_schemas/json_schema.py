"""Give editors the JSON Schema of a design's file and of a study's."""

import json

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from cutscore_schemas.design.settings import DesignFile
from cutscore_schemas.study.settings import StudyFile
from cutscore_schemas.validation import Section

KINDS: dict[str, type[Section]] = {"design": DesignFile, "study": StudyFile}


class _ForToml(GenerateJsonSchema):
    """TOML has no null, so an editor should not offer one."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        is_plain = isinstance(described.get("default"), str | int | float | list)
        return {key: value for key, value in described.items() if key != "default" or is_plain}


def json_schema(kind: str) -> str:
    """Return the JSON Schema of one of `KINDS`, made from the model that checks such a file."""
    schema = KINDS[kind].model_json_schema(schema_generator=_ForToml)
    titled = {"$schema": _ForToml.schema_dialect, **schema, "title": f"A cutscore {kind}"}
    return json.dumps(titled, indent=2) + "\n"
