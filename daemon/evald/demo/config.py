"""The demo's config, for its own daemon and for `evald run` on its topics."""

import json
from importlib.resources import files

from ruamel.yaml import YAML

from evald.config.root import Address, Config

_MONITORS = files(__package__).joinpath("monitors.yaml").read_text()


def demo_config(listen: Address) -> Config:
    return Config.model_validate(YAML(typ="safe").load(_MONITORS) | {"listen": str(listen)})


def config_text(listen: Address, broker: Address) -> str:
    return (
        f"listen: {json.dumps(str(listen))}\n"
        f"kafka:\n  bootstrap_servers: {json.dumps(str(broker))}\n"
        f"{_MONITORS}"
    )
