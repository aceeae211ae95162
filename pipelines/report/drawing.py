"""Bars and curves as SVG to put inside a page. They are drawn narrow, so that a phone need not shrink them."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from shortlist.io.names import printable

INK, MUTED, RULE = "#1c2430", "#5a6575", "#dde2e8"
WIDTH = 300  # in points, like every length here
BAR, BAR_GAP, LABEL, GROUP_GAP, VALUE_ROOM = 10, 2, 14, 7, 44
LONGEST_LABEL = 52
DASHED: dict[str, Any] = {"color": MUTED, "linewidth": 0.8, "linestyle": (0, (3, 3))}

STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "shortlist",  # or ids would be random
    "text.parse_math": False,  # a genre may have dollar signs in its name
    "font.size": 10,
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "grid.color": RULE,
}


class Bar(NamedTuple):
    value: float
    colour: str
    interval: tuple[float, float] | None = None


def bars(groups: Sequence[tuple[str, Sequence[Bar]]], form: str = ".3f", full: float | None = None) -> Markup:
    """Each group is a label above its bars. Bars start at zero and carry their values, so there is no axis."""
    height = sum(LABEL + len(group) * (BAR + BAR_GAP) + GROUP_GAP for _, group in groups)
    reach = full or max(
        (bar.interval[1] if bar.interval else bar.value for _, group in groups for bar in group), default=0
    )
    scale = (WIDTH - VALUE_ROOM) / (reach or 1)
    with _drawing(max(height, 1)) as figure:
        axes, top = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(max(height, 1), 0)), 0
        axes.set_axis_off()
        for label, group in groups:
            axes.text(0, top + LABEL - 4, _shortened(label))
            top += LABEL
            for value, colour, interval in group:
                axes.add_artist(Rectangle((0, top), max(value * scale, 0.6), BAR, color=colour, linewidth=0))
                if interval:
                    ends = [end * scale for end in interval]
                    axes.plot(ends, [top + BAR / 2] * 2, color=INK, linewidth=1, marker="|", markersize=5)
                end = (interval[1] if interval else value) * scale
                axes.text(end + 4, top + BAR - 1.8, format(value, form), color=MUTED, fontsize=9)
                top += BAR + BAR_GAP
            top += GROUP_GAP
        return _svg(figure)


def curves(lines: Mapping[str, Sequence[float]], colours: Mapping[str, str], kept: int) -> Markup:
    """Values by round, with a mark at the last round that was kept."""
    with _drawing(190) as figure:
        axes = _axes(figure, xlabel="trees")
        for name, values in lines.items():
            axes.plot(range(1, len(values) + 1), values, color=colours[name], marker="o" if len(values) < 2 else "")
        axes.axvline(kept, **DASHED)
        return _svg(figure)


def by_position(positions: Sequence[int], lines: Mapping[str, Sequence[float]]) -> Markup:
    """`lines` are by colour."""
    with _drawing(190) as figure:
        axes = _axes(figure, xlabel="position")
        for colour, values in lines.items():
            axes.plot(positions, values, color=colour, marker="o", markersize=3)
        axes.set_ylim(bottom=0)
        return _svg(figure)


def against_diagonal(points: Sequence[tuple[float, float]], colour: str) -> Markup:
    """Predicted shares against observed ones."""
    with _drawing(220) as figure:
        axes, end = _axes(figure, xlabel="predicted", ylabel="observed"), max(map(max, points))
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.plot([0, end], [0, end], **DASHED)
        axes.plot(*zip(*points, strict=True), color=colour, marker="o", markersize=4)
        return _svg(figure)


def _axes(figure: Figure, **labels: Any) -> Axes:
    axes = figure.add_axes((0.17, 0.18, 0.8, 0.79), **labels)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.ticklabel_format(useOffset=False)
    axes.tick_params(length=0, labelsize=9)
    axes.grid(axis="y")
    return axes


@contextmanager
def _drawing(height: float) -> Iterator[Figure]:
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's browser draws the text, with its own fonts
        yield Figure((WIDTH / 72, height / 72), frameon=False)


def _svg(figure: Figure) -> Markup:
    file = io.StringIO()
    figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    text = file.getvalue()
    # Groups are numbered from one in every chart, and ids may not repeat within a page.
    return Markup(re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :]))


def _shortened(label: str) -> str:
    text = printable(label)
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "\N{HORIZONTAL ELLIPSIS}"
