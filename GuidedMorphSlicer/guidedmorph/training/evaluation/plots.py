"""Box plots of an evaluation."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from guidedmorph.training.evaluation.statistics import Summary, values_of
from guidedmorph.training.evaluation.types import Measure, Score

_COLUMNS = 3
_WIDE = 20  # over this ratio, a linear axis would squeeze the good methods into one line


def draw_boxes(
    path: Path,
    scores: Sequence[Score],
    summaries: Mapping[Measure, Mapping[str, Summary]],
    failures: Mapping[str, int],
    footnote: str,
) -> None:
    """Tukey's boxes, with a dot for each pair. A method has one colour and one line in every panel."""
    from matplotlib.cbook import boxplot_stats
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    methods = list(dict.fromkeys(score.method for score in scores))
    columns = max(1, min(_COLUMNS, len(summaries)))
    rows = max(1, -(-len(summaries) // columns))
    figure = Figure((2 + 3.6 * columns, 0.4 + rows * (0.9 + 0.35 * len(methods))), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    scatter, is_marked = np.random.default_rng(0), False
    for panel, (measure, by_method) in zip(panels, summaries.items(), strict=False):
        for method, summary in by_method.items():
            line, values = methods.index(method), values_of(scores, method, measure)
            box = boxplot_stats(values)[0]
            ends = [box["whislo"], box["q3"]], [box["q1"], box["whishi"]]
            panel.hlines([line] * 2, *ends, "black", linewidth=1)
            panel.barh(line, box["iqr"], 0.6, box["q1"], color=(f"C{line}", 0.35), edgecolor="black")
            panel.vlines(box["med"], line - 0.3, line + 0.3, "black")
            panel.scatter(values, line + scatter.uniform(-0.15, 0.15, len(values)), 9, f"C{line}", zorder=3)
            if summary.is_agreement:
                panel.text(1.01, line, "*", transform=panel.get_yaxis_transform(), va="center", size=14)
                is_marked = True
        panel.set_title(f"{measure.title} ({measure.better} is better)", size=10)
        panel.use_sticky_edges = False
        every = [value for method in by_method for value in values_of(scores, method, measure)]
        if measure.better == "lower" and 0 < _WIDE * min(every) < max(every):
            panel.set_xscale("log")
            panel.xaxis.set_major_formatter("{x:g}")
            panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            panel.xaxis.set_minor_formatter("")
        elif not any(every):
            panel.set_xlim(-0.05, 1)
        panel.grid(axis="x", alpha=0.3)
    labels = [f"{method} ({failures[method]} failed)" if failures.get(method) else method for method in methods]
    panels[0].set_yticks(range(len(methods)), labels)
    panels[0].set_ylim(len(methods) - 0.5, -0.5)
    for panel in panels[len(summaries) :]:
        panel.set_visible(False)
    if is_marked:
        figure.supxlabel(footnote, size=9)
    figure.savefig(path, dpi=110)
