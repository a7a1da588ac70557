"""Draw docs/images/speed.svg from the two tables that `scripts/speed` printed into docs/explanation/speed.md."""

import re
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[2] / "docs"


def main() -> None:
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.family": "sans-serif"})
    page, figure = (DOCS / "explanation/speed.md").read_text(), Figure(figsize=(8, 2.4), layout="constrained")
    for axes, store in zip(figure.subplots(1, 2, sharex=True), ("SQLite", "Postgres"), strict=True):
        table = page.partition(f"| {store} | ms/hop")[2].partition("\n\n")[0]
        times = {who: float(ms) for who, ms in re.findall(r"^\| (.+?) \| ([\d.]+) \|", table, re.MULTILINE)}
        colours = ["#1f6feb" if who.startswith("Onceward") else "#a8b1ba" for who in times]
        axes.bar_label(axes.barh(list(times), list(times.values()), color=colours, height=0.6), fmt="%.2f", padding=3)
        axes.set(title=f"{store}: ms for a hop", xticks=[], ylim=(3.5, -0.5), xmargin=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "images/speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
