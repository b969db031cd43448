"""How the loss and the validation figures went, as a table and a picture."""

import csv
import math
from dataclasses import dataclass, field
from pathlib import Path

type Figures = dict[str, float]

_VALIDATION = "validation_"
_COLUMNS = 4


@dataclass
class Curves:
    rows: list[Figures] = field(default_factory=list)
    pending: list[Figures] = field(default_factory=list)  # the losses of the steps since the last row

    def add_row(self, step: int, validation: Figures) -> None:
        named = {_VALIDATION + name: value for name, value in validation.items()}
        self.rows.append({"step": step, **means(self.pending), **named})
        self.pending = []

    def lost(self, validation: Figures) -> list[str]:
        """The validation figures that were finite before, and are not among these."""
        had = (name.removeprefix(_VALIDATION) for name in self.names if name.startswith(_VALIDATION))
        return [name for name in had if name not in validation]

    @property
    def names(self) -> list[str]:
        found = dict.fromkeys(name for row in self.rows for name in row if name != "step")
        return sorted(found, key=lambda name: (name.startswith(_VALIDATION), name != "loss"))

    def write_table(self, path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, ["step", *self.names], lineterminator="\n")
            writer.writeheader()
            writer.writerows({name: f"{value:.9g}" for name, value in row.items()} for row in self.rows)

    def draw(self, path: Path, best_step: int) -> None:
        from matplotlib.figure import Figure

        columns = min(_COLUMNS, len(self.names))
        lines = math.ceil(len(self.names) / columns)
        figure = Figure(figsize=(3.2 * columns, 2.4 * lines + 0.3), layout="constrained")
        figure.suptitle(f"The dashed line marks the model that was kept, at step {best_step}", fontsize=10)
        for number, name in enumerate(self.names, 1):
            axes = figure.add_subplot(lines, columns, number, xlabel="step")
            steps, values = zip(*((row["step"], row[name]) for row in self.rows if name in row), strict=True)
            axes.plot(steps, values, "C1.-" if name.startswith(_VALIDATION) else "C0-", linewidth=1)
            axes.axvline(best_step, color="grey", linestyle="--", linewidth=1)
            axes.locator_params("x", integer=True, nbins=5)
            axes.set_title(name.replace("_", " "), fontsize=10)
        figure.savefig(path, dpi=100)


def means(rows: list[Figures]) -> Figures:
    """Of each figure, over the rows that have a finite one."""
    found: dict[str, list[float]] = {}
    for name, value in (entry for row in rows for entry in row.items()):
        if math.isfinite(value):
            found.setdefault(name, []).append(float(value))
    return {name: math.fsum(values) / len(values) for name, values in found.items()}
