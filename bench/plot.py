#!/usr/bin/env python3
"""Draws work and latency beside the peers, from the tables of docs/performance.md. Needs gnuplot."""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).resolve().parents[1] / "docs"
OURS, OTHERS = 0x1F6FB5, 0xA0A7B0
OUR_COLUMNS = re.compile("gpuslice|drop-in", re.IGNORECASE)


class Panel(NamedTuple):
    section: str
    load: str
    title: str
    axis: str


WORK = "Work (one alone is 100); more is better"
DELAY = "p99 (alone is 1x); less is better"
PANELS = (
    Panel("Density", "token", "Four eager decoders", WORK),
    Panel("Density", "token-graph", "Four decoders that replay graphs", WORK),
    Panel("Latency", "embed", "A 3 ms request beside training", DELAY),
    Panel("Latency", "generate", "A 30 ms request beside training", DELAY),
)


def figures(page: str, panel: Panel) -> dict[str, str]:
    """The first number in each cell of the load's row, by the column's head."""
    section = page.partition(f"# {panel.section}\n")[2].partition("\n#")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"(?m)^\|.*", section)]
    for row in rows:
        if row[0].startswith(f"`{panel.load}`"):
            numbers = (re.search(r"\d[\d.]*x?", cell) for cell in row[1:])
            heads = (head.replace("`", "") for head in rows[0][1:])
            return {head: number[0] for head, number in zip(heads, numbers, strict=True) if number}
    sys.exit(f"the table under {panel.section} has no row for {panel.load}")


def commands_for(panel: Panel, bars: dict[str, str]) -> str:
    values = {name: float(text.rstrip("x")) for name, text in bars.items()}
    data = "\n".join(
        f'"{name}" {values[name]} {OURS if OUR_COLUMNS.search(name) else OTHERS} "{text}"'
        for name, text in bars.items()
    )
    return f"""
$bars << END
{data}
END
set title "{panel.title}" font ",14"
set xlabel "{panel.axis}"
set xrange [0:{1.15 * max(values.values())}]
set yrange [{len(bars) - 0.4}:-0.6]
plot $bars using 2:0:(0):2:($0-0.35):($0+0.35):3:ytic(1) with boxxyerror linecolor rgb variable, \\
     $bars using 2:0:4 with labels left offset 0.4,0
"""


def draw(page: str) -> bytes:
    script = """
set terminal svg size 960,520 font "sans-serif,12" noenhanced background "white"
set encoding utf8
set style fill solid noborder
set border 2
set ytics scale 0
unset xtics
unset key
set lmargin 20
set multiplot layout 2,2
"""
    panels = "".join(commands_for(panel, figures(page, panel)) for panel in PANELS)
    return subprocess.check_output(["gnuplot"], input=f"{script}{panels}unset multiplot\n".encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path, default=DOCS / "performance.md")
    parser.add_argument("--output", type=Path, default=DOCS / "peers.svg")
    args = parser.parse_args()
    try:
        args.output.write_bytes(draw(args.page.read_text(encoding="utf-8")))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"plot.py: {error}")


if __name__ == "__main__":
    main()
