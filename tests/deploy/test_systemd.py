import shlex
import sys
from configparser import ConfigParser
from pathlib import Path

from evald.commands.run import run
from evald.config.load import load_config
from tests.deploy.files import DEPLOY, output_of

UNIT = DEPLOY / "systemd/evald.service"


def test_systemd_accepts_the_unit(tmp_path):
    # It checks that the program exists.
    installed = tmp_path / UNIT.name
    installed.write_text(UNIT.read_text().replace("/opt/evald", sys.prefix))
    assert output_of("systemd-analyze", "verify", "--man=no", installed) == ""


def test_systemd_rates_its_exposure_under_2_out_of_10():
    assert "OK" in output_of("systemd-analyze", "security", "--offline=yes", "--threshold=20", UNIT)


def test_the_example_config_keeps_its_state_where_the_service_may_write():
    unit = ConfigParser()
    unit.read(UNIT)
    _, command, *arguments = shlex.split(unit["Service"]["ExecStart"])
    path = run.make_context(command, arguments).params["config"]
    config = load_config(UNIT.with_name(path.name))
    config.check_runnable()
    assert config.state_dir.parent == Path("/var/lib", unit["Service"]["StateDirectory"])
