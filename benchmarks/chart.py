"""A bar chart of the search ratios: a panel for each model, and a pair of bars for each corpus and query set."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.measurements import Measurement
from benchmarks.tables import pivot_search_measurements

BAR_COLORS = ("#1f5fa8", "#8fb8e3")
TEXT_COLOR, BAR_HEIGHT = "#30363d", 0.36
STYLE = {
    "font.size": 9.5,
    "text.color": TEXT_COLOR,
    "svg.hashsalt": "verosim",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#b0b7c0",
    "ytick.left": False,
}


def draw_search_chart(measurements: list[Measurement], output_path: Path) -> None:
    rows, columns = pivot_search_measurements(measurements)
    models = list(dict.fromkeys(column.split(", ")[0] for column in columns))
    depths = sorted({column.split(", ")[1] for column in columns})
    max_ratio = max(cell.ratio for row in rows.values() for cell in row.values())
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8.5, 1.4 + 0.45 * len(rows)), layout="constrained")
        panels = figure.subplots(1, len(models), sharex=True, sharey=True, squeeze=False)[0]
        legend = {}
        for panel, model in zip(panels, models, strict=True):
            for depth_index, depth in enumerate(depths):
                column, offset = f"{model}, {depth}", (depth_index - (len(depths) - 1) / 2) * BAR_HEIGHT
                if ratios := {y + offset: row[column].ratio for y, row in enumerate(rows.values()) if column in row}:
                    legend[depth] = _draw_bars(panel, ratios, BAR_COLORS[depth_index])
            legend["fastest peer"] = panel.axvline(1, color=TEXT_COLOR, linewidth=0.9, linestyle=(0, (3, 2)))
            panel.set_title(model, loc="left", fontweight="bold")
            panel.xaxis.set_major_formatter("{x:g}×")
        panels[0].set_yticks(range(len(rows)), list(rows))
        panels[0].set(xlim=(0, 1.15 * max(1, max_ratio)), ylim=(len(rows) - 0.4, -0.6))
        figure.suptitle("Verosim's single-threaded query throughput, as a multiple of the fastest peer's")
        figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=len(legend), frameon=False)
        figure.savefig(output_path, metadata={"Date": None})


def _draw_bars(panel: Axes, ratios_by_y: dict[float, float], color: str) -> object:
    bars = panel.barh(list(ratios_by_y), list(ratios_by_y.values()), BAR_HEIGHT * 0.92, color=color)
    background = {"facecolor": "white", "edgecolor": "none", "pad": 0.4}
    panel.bar_label(bars, fmt="{:#.3g}×", padding=3, fontsize=8.5, bbox=background)
    return bars
