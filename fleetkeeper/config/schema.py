"""The configuration's JSON Schema, for editors."""

from typing import Any

from fleetkeeper.common.durations import format_duration
from fleetkeeper.config.pools import Config


def json_schema() -> dict[str, Any]:
    schema = Config.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        section.pop("description", None)
        for field in section["properties"].values():
            _as_written(field)
    sets = schema["$defs"]["Pool"]["properties"]["scale_sets"]
    sets["items"] = {"anyOf": [{"type": "string", "description": "A scale set's id."}, sets["items"]]}
    del sets["default"]
    schema["properties"]["pools"]["additionalProperties"] = False
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "Fleetkeeper"}


def _as_written(field: dict[str, Any]) -> None:
    """Pydantic gives defaults as the app holds them, and some bounds under its own names."""
    field.pop("title", None)
    if field.get("type") == "string" and not isinstance(default := field.get("default", ""), str):
        unset = "off" if field.get("pattern", "").startswith("^(off|") else "never"
        field["default"] = unset if default is None else format_duration(default)
    if field.get("default", "") is None:
        del field["default"]
    for option in field.get("anyOf", [field]):
        for ours, standard in (("ge", "minimum"), ("le", "maximum")):
            if ours in option:
                option[standard] = option.pop(ours)
