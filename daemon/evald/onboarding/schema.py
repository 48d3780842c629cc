"""The config's JSON Schema."""

from typing import Any

from evald.config.root import Config


def config_schema() -> dict[str, Any]:
    return Config.model_json_schema()
