"""Draws the ratios in a file from `compare_speed.py --json` as an SVG chart, on standard output."""

import json
import math
import sys
from html import escape
from pathlib import Path

ROW, LABELS, PANEL, TOP = 18, 150, 300, 34
PANELS = [("run_ratio", "Running", "#2f6fb3"), ("compile_ratio", "Compiling", "#4f9460")]
TICKS = [0.5, 1, 2, 4, 8, 16, 32, 64]


def position(panel: int, ratio: float) -> float:
    """The scale is logarithmic, so that a loss looks as large as the same gain."""
    return LABELS + panel * PANEL + (PANEL - 50) * math.log(ratio / TICKS[0], TICKS[-1] / TICKS[0])


def text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(content)}</text>'


def main() -> None:
    results = sorted(json.loads(Path(sys.argv[1]).read_text()).items(), key=lambda it: -it[1]["run_ratio"])
    bottom = TOP + ROW * len(results)
    size = f'width="{LABELS + PANEL * len(PANELS)}" height="{bottom + 24}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">')
    print(f'<rect {size} fill="white"/>')
    for row, (name, _) in enumerate(results):
        print(text(LABELS - 8, TOP + ROW * row + 12, name, "end"))
    for panel, (key, title, colour) in enumerate(PANELS):
        print(text(position(panel, 1), TOP - 14, f"{title}: times XLA's speed"))
        for tick in TICKS:
            x, stroke = position(panel, tick), "#333" if tick == 1 else "#e4e4e4"
            print(
                f'<path d="M{x:.0f} {TOP - 4}V{bottom}" stroke="{stroke}"/>', text(x, bottom + 15, f"{tick}", "middle")
            )
        for row, (_, result) in enumerate(results):
            start, end = sorted([position(panel, 1), position(panel, result[key])])
            y, fill = TOP + ROW * row, colour if result[key] >= 1 else "#c4453c"
            print(f'<rect x="{start:.0f}" y="{y + 2}" width="{end - start:.0f}" height="12" fill="{fill}"/>', end=" ")
            print(text(end + 4, y + 12, f"{result[key]:.3g}"))
    print("</svg>")


if __name__ == "__main__":
    main()
