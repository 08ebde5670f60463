"""Draw the chart of docs/performance.md from the results: `python -m tests.benchmarks.chart`."""

import math
from html import escape
from pathlib import Path

from tests.benchmarks import results

DOCS = Path(__file__).parents[2] / "docs"
# A bar's label, and the first cells and the peer of its row.
BARS = {
    "Growing 400 KB count / tiktoken": ("400 KB that grew by 2 KB | Client", "tiktoken"),
    "Agent Zero's system prompt / stock": ("get_system_prompt | Agent", "stock Agent Zero"),
    "Warm list of 100 skills / stat memo": ("list_skills, 100 skills, warm | Client", "stat"),
    "Warm render / Jinja2": ("warm render | Client", "Jinja2"),
    "Uncached tokens in 30 turns / no rcd": ("30 turns, a time line changes", "without rcd"),
    "Jinja render / Jinja2": ("Jinja, 7 includes, a new value | Client", "Jinja2"),
    "Proxied 40 KB request / Headroom": ("A request of 40 KB | proxy", "Headroom"),
    "Warm settings / stat memo": ("get_settings, 40 keys, warm | Client", "stat"),
    "Render after an edit / Agent Zero's": ("first render after an edit | Client", "Agent Zero"),
    "Raw RPC render / Redis GET": ("warm render | raw RPC", "Redis"),
    "Cold list of 100 skills / stat memo": ("list_skills, 100 skills, cold | Client", "stat"),
    "Unseen 400 KB count / toktok": ("400 KB unseen | Client", "toktok"),
}
ONE, DECADE, ROW = 340, 140, 24  # pixels: where a ratio of 1 is, a factor of ten, a bar


def ratio(lines, start, peer):
    rows = (line.split(" | ") for line in lines if line.startswith(f"| {start}"))
    return next(cells[5] for cells in rows if peer in cells[3])


def chart(lines):
    ratios = {label: ratio(lines, *row) for label, row in BARS.items()}
    values = {label: float(text[:-1].replace(",", "")) for label, text in ratios.items()}
    height = ROW * (len(BARS) + 2)
    shapes = ['<rect width="100%" height="100%" fill="white"/>']
    for power in range(3):
        x = ONE + power * DECADE
        shapes.append(f'<path d="M{x} 10V{height - 30}" stroke="#ccc"/>')
        shapes.append(f'<text x="{x}" y="{height - 14}" text-anchor="middle">{10**power}x</text>')
    for row, label in enumerate(sorted(values, key=values.get, reverse=True)):
        y, length = 14 + row * ROW, round(math.log10(values[label]) * DECADE)
        colour = "#2a7ab0" if length > 0 else "#c8553d"
        shapes += (
            f'<text x="10" y="{y + 12}">{escape(label)}</text>',
            f'<path d="M{ONE} {y}h{length}v16H{ONE}z" fill="{colour}"/>',
            f'<text x="{ONE + max(length, 0) + 6}" y="{y + 12}">{ratios[label]}</text>',
        )
    size = f'width="720" height="{height}" font-family="sans-serif" font-size="13"'
    return "\n".join((f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"))


if __name__ == "__main__":
    lines = results.FILE.read_text().splitlines()
    (DOCS / "performance.svg").write_text(chart(lines))
