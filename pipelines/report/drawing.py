"""Bars and curves as SVG shapes to put inside a page. They are drawn narrow, so that a phone need not shrink them."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from shortlist.io.names import printable

WIDTH = 300  # in the drawing's own units, like every length here
BAR, BAR_GAP, LABEL, NOTE, GROUP_GAP, VALUE_ROOM = 10, 2, 14, 11, 7, 44
LONGEST_LABEL, NOTE_LINE = 52, 58  # characters
PLOT_HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 190, 50, 286, 8, 156
TICKS = 5  # steps of an axis, at most

Point = tuple[float, float]


class Chart(NamedTuple):
    shapes: Markup
    height: int
    description: str  # its figures in words, for those who cannot see it
    width: int = WIDTH


class Bar(NamedTuple):
    value: float
    colour: str
    name: str = ""  # where a group has several
    interval: Point | None = None


class Group(NamedTuple):
    label: str
    bars: Sequence[Bar]
    note: str = ""  # what the label means


class Line(NamedTuple):
    name: str
    colour: str
    points: Sequence[Point]
    has_dots: bool = True


def bars(groups: Sequence[Group], form: str = ".4f", full: float | None = None) -> Chart:
    """Each group is a label above its bars. Bars start at zero and carry their values, so there is no axis."""
    reach = full or max((_end(bar) for group in groups for bar in group.bars), default=0)
    scale, shapes, top = (WIDTH - VALUE_ROOM) / (reach or 1), [], 0
    for label, members, note in groups:
        top += LABEL
        shapes.append(_text(_shortened(label), (0, top - 4), "label"))
        for words in textwrap.wrap(printable(note).replace("`", ""), NOTE_LINE):
            top += NOTE
            shapes.append(_text(words, (0, top - 4)))
        for bar in members:
            shape = Markup('<rect y="{}" width="{:.1f}" height="{}" fill="{}"/>')
            shapes.append(shape.format(top, max(bar.value * scale, 0.6), BAR, bar.colour))
            if bar.interval:
                low, high = (end * scale for end in bar.interval)
                shape = Markup('<path class="interval" d="M{0:.1f} {2}v6m0 -3H{1:.1f}m0 -3v6"/>')
                shapes.append(shape.format(low, high, top + 2))
            shapes.append(_text(format(bar.value, form), (_end(bar) * scale + 4, top + BAR - 2)))
            top += BAR + BAR_GAP
        top += GROUP_GAP
    return Chart(Markup().join(shapes), max(top, 1), " ".join(_bars_in_words(group, form) for group in groups))


def lines(drawn: Sequence[Line], x_name: str, y_name: str, dashed: Sequence[Point] = ()) -> Chart:
    """`dashed` is a line to hold the others against. The axes take in all points."""
    xs, ys = zip(*dashed, *(point for line in drawn for point in line.points), strict=True)
    x_ticks, y_ticks = _ticks(xs), _ticks(ys)

    def placed(x: float, y: float) -> Point:
        across, up = ((value - ticks[0]) / (ticks[-1] - ticks[0]) for value, ticks in ((x, x_ticks), (y, y_ticks)))
        return LEFT + across * (RIGHT - LEFT), BOTTOM - up * (BOTTOM - TOP)

    def path(points: Sequence[Point], kind: str, colour: str = "none") -> Markup:
        corners = " ".join("{:.1f},{:.1f}".format(*placed(*point)) for point in points)
        return Markup('<polyline class="{}" stroke="{}" points="{}"/>').format(kind, colour, corners)

    shapes = [
        _text(x_name, ((LEFT + RIGHT) / 2, PLOT_HEIGHT - 6), "middle"),
        Markup('<g transform="rotate(-90)">{}</g>').format(_text(y_name, (-(TOP + BOTTOM) / 2, 9), "middle")),
        *(_text(f"{x:g}", (placed(x, 0)[0], BOTTOM + 13), "middle") for x in x_ticks),
        *(_text(f"{y:g}", (LEFT - 5, placed(0, y)[1] + 3), "end") for y in y_ticks),
        *(path([(x_ticks[0], y), (x_ticks[-1], y)], "grid") for y in y_ticks),
        path(dashed, "dashed"),
    ]
    for line in drawn:
        shapes.append(path(line.points, "curve", line.colour))
        dot = Markup('<circle cx="{:.1f}" cy="{:.1f}" r="2.2" fill="{}"/>')
        shapes += [dot.format(*placed(*point), line.colour) for point in line.points if line.has_dots]
    return Chart(Markup().join(shapes), PLOT_HEIGHT, " ".join(_line_in_words(line, x_name, y_name) for line in drawn))


def _ticks(values: Sequence[float]) -> list[float]:
    """Round numbers that enclose the values, and whole ones if those are whole."""
    low, high = min(values), max(values)
    least = max((high - low) / TICKS, all(value % 1 == 0 for value in values)) or 0.1
    power = 10 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    first = math.floor(low / step)
    return [count * step for count in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _bars_in_words(group: Group, form: str) -> str:
    values = (
        f"{bar.name} {bar.value:{form}}".strip()
        + (f" (95% interval {bar.interval[0]:{form}} to {bar.interval[1]:{form}})" if bar.interval else "")
        for bar in group.bars
    )
    note = f" ({group.note.rstrip('.')})" if group.note else ""
    return printable(f"{group.label}{note}: {', '.join(values)}.")


def _line_in_words(line: Line, x_name: str, y_name: str) -> str:
    points = line.points if line.has_dots else [line.points[0], line.points[-1]]
    return f"{line.name}, {y_name} by {x_name}: {', '.join(f'{y:.3g} at {x:.4g}' for x, y in points)}."


def _end(bar: Bar) -> float:
    return bar.interval[1] if bar.interval else bar.value


def _text(words: str, at: Point, kind: str = "start") -> Markup:
    return Markup('<text class="{}" x="{:.1f}" y="{:.1f}">{}</text>').format(kind, *at, words)


def _shortened(label: str) -> str:
    text = printable(label)
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "\N{HORIZONTAL ELLIPSIS}"
