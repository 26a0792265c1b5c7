"""The peers' table as an SVG: one panel of bars for each column."""

from html import escape

from bench.contenders import OURS

ACROSS, WIDTH, LABEL, BAR, ROW, HEAD = 3, 400, 135, 150, 18, 44
BLUE, GREY, RED = "#2166ac", "#999999", "#b2182b"


def as_svg(results):
    height = HEAD + ROW * max(map(len, results.columns.values()), default=0)
    panels = [
        f'<g transform="translate({WIDTH * (at % ACROSS)} {height * (at // ACROSS)})">\n{_panel(*each)}\n</g>\n'
        for at, each in enumerate(results.columns.items())
    ]
    size = f'width="{WIDTH * ACROSS}" height="{height * -(-len(panels) // ACROSS) + ROW}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">\n'
        f'<rect {size} fill="white"/>\n{"".join(panels)}</svg>\n'
    )


def _panel(title, column):
    """A bar far beyond ours is cut short, or it would flatten the rest."""
    ours = column[OURS]
    full = max(each.value for each in column.values() if each.value <= 8 * ours.value)
    better = "higher" if ours.details.get("is_speed") else "lower"
    shapes = [f'<text x="10" y="28" font-weight="bold">{escape(title)} ({better} is better)</text>']
    for row, (name, figure) in enumerate(column.items()):
        y, length = HEAD - 6 + row * ROW, BAR * min(figure.value / full, 1.1)
        colour = RED if not figure.met else BLUE if name == OURS else GREY
        label = f"{figure}{', cut short' * (figure.value > full)}{', missed' * (not figure.met)}"
        shapes += [
            f'<text x="{LABEL - 6}" y="{y + 11}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LABEL}" y="{y}" width="{length:.1f}" height="{ROW - 4}" fill="{colour}"/>',
            f'<text x="{LABEL + length + 4:.1f}" y="{y + 11}">{escape(label)}</text>',
        ]
    return "\n".join(shapes)
