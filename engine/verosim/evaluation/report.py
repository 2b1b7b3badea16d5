"""Renders a benchmark as one self-contained HTML page without scripts. Plots are SVG data URLs."""

import base64
import io
import warnings
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

import msgspec

from verosim.evaluation.results import RECALL_LEVELS, BenchResult, SystemResult
from verosim.evaluation.tables import (
    TextTable,
    create_collection_tables,
    create_overview_tables,
    create_significance_table,
)
from verosim.evaluation.tuning import TuningResult, format_setting
from verosim.extras import require_extra
from verosim.terminal import sanitize_text

with require_extra("eval", "The benchmark report"):
    import jinja2
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The Okabe-Ito palette, which is colorblind-safe.
_COLORS = ("#555555", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_MARKERS = "osD^vP"
_WIN_COLOR, _LOSS_COLOR = "#0072b2", "#d55e00"


class Plot(NamedTuple):
    caption: str
    url: str


def render_report(result: BenchResult) -> str:
    suite = result.suite
    sections = [
        {
            "name": collection.name,
            "tables": create_collection_tables(suite, collection),
            "plots": _draw_plots(collection.systems, suite.measures[0]),
            "significance_table": create_significance_table(collection.outcomes),
        }
        for collection in result.collections
    ]
    system_rows = [
        [system.name, format_setting(system.options | (system.grid or {})) or "defaults"] for system in suite.systems
    ]
    source = files("verosim.evaluation").joinpath("report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    return template.render(
        title=suite.name,
        overview_tables=[*create_overview_tables(result), TextTable("Systems", ["system", "options"], system_rows)],
        sections=sections,
        environment_table=TextTable("Environment", ["key", "value"], list(map(list, result.environment.items()))),
        suite_json=msgspec.json.format(msgspec.json.encode(suite)).decode(),
    )


def _draw_plots(systems: Sequence[SystemResult], measure: str) -> list[Plot]:
    # Names stay plain text that the browser renders, because it has glyphs that matplotlib's font lacks.
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support|constrained_layout")
        plots = [_plot_precision_recall(systems), _plot_quality_latency(systems, measure)]
        for system in systems:
            if tuning := system.tuning:
                plots += [_plot_parameter_curve(system.name, tuning, parameter) for parameter in tuning.best.setting]
        return plots + [_plot_topic_differences(system, systems[0], measure) for system in systems[1:]]


def _plot_precision_recall(systems: Sequence[SystemResult]) -> Plot:
    axes = _create_axes("recall", "interpolated precision")
    _draw_series(axes, systems, [(RECALL_LEVELS, system.precision) for system in systems])
    axes.set_ylim(bottom=0)
    return _render_plot(axes, "Precision and recall")


def _plot_quality_latency(systems: Sequence[SystemResult], measure: str) -> Plot:
    axes = _create_axes("median milliseconds per query", measure)
    _draw_series(axes, systems, [([system.latency.p50], [system.outcomes[measure].mean]) for system in systems])
    axes.margins(0.15)
    medians = [system.latency.p50 for system in systems]
    if max(medians) > 10 * min(medians) > 0:  # On a linear scale, the fast systems would overlap.
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    else:
        axes.set_xlim(0, 1.1 * max(medians))
    return _render_plot(axes, "Quality against latency")


def _plot_parameter_curve(system_name: str, tuning: TuningResult, parameter: str) -> Plot:
    fixed = {key: value for key, value in tuning.best.setting.items() if key != parameter}
    means = {trial.setting[parameter]: trial.mean for trial in tuning.trials if fixed.items() <= trial.setting.items()}
    values = list(means) if any(isinstance(value, str) for value in means) else sorted(means)
    axes = _create_axes(parameter, tuning.measure)
    axes.plot([means[value] for value in values], marker="o", color=_WIN_COLOR, label="all topics")
    axes.axhline(tuning.cross_validated, color=_COLORS[0], linestyle="--", linewidth=1, label="cross-validated")
    ticks = range(0, len(values), len(values) // 10 + 1)
    axes.set_xticks(ticks, [sanitize_text(str(values[index])) for index in ticks])
    axes.legend(frameon=False)
    caption_suffix = ", other parameters at their best values" if fixed else ""
    return _render_plot(axes, f"{system_name}: {tuning.measure} by {parameter}{caption_suffix}")


def _plot_topic_differences(system: SystemResult, baseline: SystemResult, measure: str) -> Plot:
    result = system.outcomes[measure]
    pairs = zip(result.per_query, baseline.outcomes[measure].per_query, strict=True)
    differences = sorted((value - baseline_value for value, baseline_value in pairs), reverse=True)
    axes = _create_axes("topics, by difference", f"difference in {measure}")
    axes.stairs([max(difference, 0) for difference in differences], fill=True, color=_WIN_COLOR)
    axes.stairs([min(difference, 0) for difference in differences], fill=True, color=_LOSS_COLOR)
    axes.axhline(0, color=_COLORS[0], linewidth=0.8)
    return _render_plot(axes, f"{system.name} against {baseline.name}: {result.wins} wins, {result.losses} losses")


def _create_axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5, 3.5), layout="constrained").subplots()
    axes.set(xlabel=sanitize_text(x_label), ylabel=sanitize_text(y_label), axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e6e6")
    return axes


def _draw_series(
    axes: Axes, systems: Sequence[SystemResult], series: Sequence[tuple[Sequence[float], Sequence[float]]]
) -> None:
    for index, (xs, ys) in enumerate(series):
        color, marker = _COLORS[index % len(_COLORS)], _MARKERS[index % len(_MARKERS)]
        axes.plot(xs, ys, color=color, marker=marker, markersize=4 if len(xs) > 1 else 8, linewidth=1.2)
    labels = [sanitize_text(system.name) for system in systems]
    axes.legend(axes.lines, labels, loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3, frameon=False, fontsize=9)


def _render_plot(axes: Axes, caption: str) -> Plot:
    svg = io.BytesIO()
    axes.get_figure(root=True).savefig(svg, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return Plot(caption, "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode())
