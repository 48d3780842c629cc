"""The page tells an empty cell and a family that is off from a figure that is withheld."""

from playwright.sync_api import expect

from evald.export import page
from tests.export.traffic import END, evaluate
from tests.web.rig import MONITOR


def show(tab, folder, **settings):
    stamps = [{"id": number, "time": END - 1} for number in range(3)]
    predictions = [at | {"probabilities": [0.1, 0.9] + [0] * 11} for at in stamps]
    outcomes = [at | {"label": label} for at, label in zip(stamps, [1, 1, 2], strict=True)]
    monitor = MONITOR | {"classes": list(range(13))} | settings
    config, snapshot, _ = evaluate({"m": (monitor, (predictions, outcomes))})
    (folder / "saved.html").write_text(page.render(snapshot, config), encoding="utf-8")
    tab.goto((folder / "saved.html").as_uri())


def test_cells_that_are_left_out_read_as_zero(tab, tmp_path):
    show(tab, tmp_path)
    expect(tab.locator("#matrix tr:nth-child(3) td")).to_have_text(["0", "2", *["0"] * 11])
    expect(tab.locator("#roc-chart")).to_contain_text("metrics.roc_curves is off")


def test_a_family_that_is_off_is_named(tab, tmp_path):
    show(tab, tmp_path, metrics={"cells": False, "ranking": False, "calibration": False})
    for place, family in [
        ("matrix", "cells"),
        ("cost-sources", "cells"),
        ("roc-chart", "ranking"),
        ("calibration-chart", "calibration"),
    ]:
        expect(tab.locator(f"#{place}")).to_contain_text(f"metrics.{family} is off")
