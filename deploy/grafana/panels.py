"""The kinds of panel. Queries are given as a map from legend to PromQL."""

from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    table,
    timeseries,
    xychart,
)
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models.dashboard import (
    DataTransformerConfig,
    DynamicConfigValue,
    FieldColorModeId,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from grafana_foundation_sdk.models.xychart import SeriesMapping, XYShowMode

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")

Queries = dict[str, str]


def figures(title: str, about: str, queries: Queries, width: int) -> stat.Panel:
    return (
        _panel(stat.Panel(), title, about, width, height=4)
        .targets([target.instant() for target in _targets(queries)])
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .text_mode(options.BigValueTextMode.VALUE_AND_NAME)
        .color_mode(options.BigValueColorMode.NONE)
        .graph_mode(options.BigValueGraphMode.NONE)
    )


def trend(title: str, about: str, queries: Queries, width: int = 8) -> timeseries.Panel:
    return (
        _panel(timeseries.Panel(), title, about, width)
        .targets([target.range() for target in _targets(queries)])
        .legend(_legend())
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
        .line_width(2)
    )


def bars(title: str, about: str, queries: Queries) -> bargauge.Panel:
    return (
        _panel(bargauge.Panel(), title, about, width=8)
        .targets([target.instant() for target in _targets(queries)])
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .orientation(options.VizOrientation.HORIZONTAL)
        .display_mode(options.BarGaugeDisplayMode.BASIC)
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.FIXED).fixed_color("blue"))
    )


def listing(title: str, about: str, query: str, row: str) -> table.Panel:
    """For a `side_by_side` query."""
    panel = _panel(table.Panel(), title, about, width=16)
    return panel.with_target(_table(query)).transformations([_pivot(row, "column")])


def square(title: str, about: str, query: str, row: str, column: str) -> table.Panel:
    """Prometheus answers in any order, so rows and columns are sorted alike."""
    steps = [_sort_by(row), _sort_by(column), _pivot(row, column)]
    panel = _panel(table.Panel(), title, about, width=8)
    return panel.with_target(_table(query)).transformations(steps)


def curves(title: str, about: str, query: str, row: str, column: str) -> xychart.Panel:
    """The x is the label `row`. The first numeric field is x, and each of the others a curve."""
    return _xy(title, about, query, [_as_number(row), _sort_by(row), _pivot(row, column)])


def scatter(title: str, about: str, query: str, row: str, x: str) -> xychart.Panel:
    """For a `side_by_side` query: one of its columns is x."""
    first = DataTransformerConfig("organize", options={"indexByName": {x: 0}})
    steps = [_pivot(row, "column"), first, _sort_by(x)]
    return _xy(title, about, query, steps).show(XYShowMode.POINTS_AND_LINES)


def look(hue: str, **custom: Any) -> list[DynamicConfigValue]:
    """For an override: a fixed colour, and any of the panel's own field options."""
    return [
        DynamicConfigValue("color", {"mode": "fixed", "fixedColor": hue}),
        *(DynamicConfigValue(f"custom.{key}", value) for key, value in custom.items()),
    ]


def dashed(hue: str) -> list[DynamicConfigValue]:
    return look(hue, lineWidth=1, lineStyle={"fill": "dash", "dash": [10, 10]})


def _xy(title: str, about: str, query: str, steps: list[DataTransformerConfig]) -> xychart.Panel:
    panel = (
        _panel(xychart.Panel(), title, about, width=8)
        .with_target(_table(query))
        .transformations(steps)
        .mapping(SeriesMapping.AUTO)
        .series([xychart.XYSeriesConfig()])
        .show(XYShowMode.LINES)
        .legend(_legend())
    )
    # Without a version, Grafana takes the options for those of the old panel and rewrites them.
    panel.build().plugin_version = "11.1.0"
    return panel


def _panel(panel: Any, title: str, about: str, width: int, height: int = 8) -> Any:
    panel.title(title).description(about).datasource(DATASOURCE)
    return panel.span(width).height(height).no_value("–")


def _legend() -> common.VizLegendOptions:
    return common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)


def _targets(queries: Queries) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().ref_id(letter).legend_format(legend).expr(query)
        for letter, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False)
    ]


def _table(query: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id("A").expr(query).instant().format(PromQueryFormat.TABLE)


def _pivot(row: str, column: str) -> DataTransformerConfig:
    fields = {"rowField": row, "columnField": column, "valueField": "Value", "emptyValue": "null"}
    return DataTransformerConfig("groupingToMatrix", options=fields)


def _as_number(field: str) -> DataTransformerConfig:
    conversion = {"targetField": field, "destinationType": "number"}
    return DataTransformerConfig("convertFieldType", options={"conversions": [conversion]})


def _sort_by(field: str) -> DataTransformerConfig:
    return DataTransformerConfig("sortBy", options={"sort": [{"field": field}]})
