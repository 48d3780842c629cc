"""Generates the config's JSON Schema, which editors use for completion and checking.

The schema describes what a user writes, not the parsed values. For example, a duration is text such
as `5m`, although the models hold it in microseconds.
"""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, NoDefault
from pydantic_core import core_schema

from evald.config.root import Config


def config_schema() -> dict[str, Any]:
    """Returns the schema that `evald schema` prints, and that the manual holds."""
    schema = Config.model_json_schema(schema_generator=_UserFacingSchema)
    definitions = schema["$defs"]

    # The default delay is held as the number 0, but a user writes a duration as text.
    definitions["Window"]["properties"]["delay"]["default"] = "0s"
    # A validator expands the short form of a window, which pydantic cannot see from the types.
    window_shorthand = {"type": "string", "examples": ["5m", "24h", "all"]}
    definitions["Window"] = {"anyOf": [window_shorthand, definitions["Window"]]}
    # Without this, a monitor whose name does not match the pattern would go unchecked.
    schema["properties"]["monitors"]["additionalProperties"] = False

    return {"$schema": _UserFacingSchema.schema_dialect, **schema, "title": "evald config"}


class _UserFacingSchema(GenerateJsonSchema):
    """Adjusts pydantic's schema where it would mislead someone who is writing a config."""

    def field_title_should_be_set(self, schema: object) -> bool:
        """Omits the title of every field, because it would only repeat the key."""
        return False

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        """Omits a default that is None or a whole section.

        A section's default would show durations in microseconds, and each of its keys shows its own
        default anyway.
        """
        default = super().get_default_value(schema)
        return NoDefault if default is None or isinstance(default, BaseModel) else default

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        """Describes a union with `anyOf`, because `oneOf` refuses a value that fits two members.

        A Python function picks the member, so the members' schemas are allowed to overlap.
        """
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}
