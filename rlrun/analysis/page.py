"""report.html: one page that holds its own scripts and data, and so opens offline."""

import html
import textwrap
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs

from rlrun.analysis import wording
from rlrun.analysis.aggregate import Aggregate
from rlrun.analysis.curves import Array
from rlrun.analysis.figures import Figures, Line, Panel, Row
from rlrun.analysis.groups import Comparison
from rlrun.tables import printable


def render(comparison: Comparison, aggregate: Aggregate | None, figures: Figures, command: str) -> str:
    """The whole page."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
    )
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    rankings = comparison.rankings
    return template.render(
        comparison=comparison,
        command=command,
        envs=[wording.of_env(comparison, ranking) for ranking in rankings],
        env_colours=[{group.name: figures.colours[group.method] for group in own.groups} for own in rankings],
        colours=figures.colours,
        overall=aggregate and wording.of_aggregate(aggregate),
        statistics=wording.method(comparison),
        tuning=wording.of_tuning(comparison),
        differences=[section for ranking in rankings if (section := wording.of_differences(ranking)).rows],
        warnings=wording.of_warnings(comparison),
        curves=[_chart(panel) for panel in figures.curves if panel.lines],
        curves_left_out=len(rankings) - len(figures.curves),
        over_envs=[_chart(panel) for panels in figures.over_envs.values() for panel in panels],
        plotly=get_plotlyjs(),
    )


def _chart(panel: Panel) -> dict[str, Any]:
    """A panel as Plotly's JSON."""
    axis = {"automargin": True, "zeroline": False, "gridcolor": "#e8e8e8"}
    layout: dict[str, Any] = {
        "xaxis": axis | {"title": {"text": _text(panel.x_label)}},
        "yaxis": axis | {"title": {"text": _text(panel.y_label)}, "range": panel.y_range},
        "margin": {"l": 50, "r": 15, "t": 25, "b": 45},
        "hoverlabel": {"namelength": -1},
    }
    if panel.rows:
        names = [_text(row.name) for row in panel.rows]
        layout["yaxis"] |= {"tickvals": list(range(len(names))), "ticktext": names, "range": [len(names) - 0.5, -0.5]}
        layout |= {"height": 110 + sum(34 + 14 * name.count("<br>") for name in names), "showlegend": False}
        traces = [_row_trace(row, place) for place, row in enumerate(panel.rows)]
    else:
        legend = {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom", "tracegroupgap": 0}
        layout |= {"height": 340 + 15 * len(panel.lines), "hovermode": "x", "showlegend": True, "legend": legend}
        traces = [trace for line in panel.lines for trace in _line_traces(line)]
    if panel.is_chance:
        layout["xaxis"]["range"] = [-0.03, 1.03]
        place = {"x0": 0.5, "x1": 0.5, "y0": 0, "y1": 1, "yref": "paper"}
        layout["shapes"] = [{"type": "line", "line": {"dash": "dash", "color": "grey", "width": 1}, **place}]
    return {"title": panel.title, "figure": {"data": traces, "layout": layout}}


def _line_traces(line: Line) -> list[dict[str, Any]]:
    band = line.band
    shared = {"name": _text(line.name), "legendgroup": line.colour}  # a click on the name hides line and band
    trace: dict[str, Any] = shared | {
        "x": _rounded(band.x),
        "y": _rounded(band.y),
        "mode": "lines+markers" if len(band.x) < 15 else "lines",
        "line": {"color": line.colour},
        "hovertemplate": "%{y:.4~g}",
    }
    if band.low is None or band.high is None:
        return [trace]
    trace["customdata"] = list(zip(_rounded(band.low), _rounded(band.high), strict=True))
    trace["hovertemplate"] = "%{y:.4~g} [%{customdata[0]:.4~g}, %{customdata[1]:.4~g}]"
    outline = shared | {
        "x": _rounded(np.append(band.x, band.x[::-1])),
        "y": _rounded(np.append(band.low, band.high[::-1])),
        "mode": "none",
        "fill": "toself",
        "fillcolor": line.colour,
        "opacity": 0.16,
        "showlegend": False,
        "hoverinfo": "skip",
    }
    return [outline, trace]


def _row_trace(row: Row, place: int) -> dict[str, Any]:
    value = row.interval.value
    low = row.interval.low
    high = row.interval.high
    trace: dict[str, Any] = {
        "name": _text(row.name),
        "x": [value],
        "y": [place],
        "mode": "markers",
        "marker": {"color": row.colour, "symbol": "diamond", "size": 9},
        "hovertemplate": f"{value:.3f}",
    }
    if low is not None and high is not None:
        trace["error_x"] = {"array": [high - value], "arrayminus": [value - low], "color": row.colour}
        trace["hovertemplate"] += f" [{low:.3f}, {high:.3f}]"
    return trace


def _text(text: str) -> str:
    """Plotly reads tags in its labels."""
    return "<br>".join(html.escape(line, quote=False) for line in textwrap.wrap(printable(text), 44))


def _rounded(values: Array) -> list[float]:
    return [float(f"{value:.7g}") for value in values]
