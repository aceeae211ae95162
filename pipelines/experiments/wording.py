"""An experiment's report in words, for the terminal and for the page."""

from shortlist.experiment import Measure
from shortlist.io.times import duration
from shortlist.metrics import Interval
from shortlist.pipelines.experiments.analysis import Analysis, ArmReport

DAY_SECONDS = 86400
SIZES = ("arm", "serves", "share", "users", "lists", "clicks", "weighted events")
FIGURES = ("arm", "mean", "95% interval", "over the control", "95% interval")


def named(measure: Measure) -> str:
    return measure.replace("_", " ")


def verdict(report: Analysis) -> str:
    if report.winner:
        return f"{report.winner} wins on {named(report.measure)}."
    return "No winner can be named." if report.objections else f"No arm is clearly ahead on {named(report.measure)}."


def outlook(report: Analysis) -> str | None:
    """Of a running experiment."""
    likely, sure, lift = report.days_left, report.days_left_to_be_sure, f"A lift of {report.lift:g}%"
    if report.winner or report.objections:
        return None
    if likely is None or sure is None:
        return "There are too few users or events to say how much longer it needs."
    if not sure:
        return f"{lift} would very likely have shown by now. Go on only if a smaller one matters."
    if not likely:
        return f"{lift} would more likely than not have shown by now. To be sure, give it {_more(sure)}."
    return f"{lift} needs about {_more(likely)} to show, and {_more(sure)} to show four times in five."


def scope(report: Analysis) -> str:
    since = " since the last ramp" if report.phase > 1 else ""
    sizes = "match" if report.sizes_match else "do not match"
    return (
        f"Experiment {report.experiment} has {duration(report.days * DAY_SECONDS)} of lists{since}. "
        f"The arms' sizes {sizes} their shares (p = {report.chance_of_sizes:.2g})."
    )


def sizes(arm: ArmReport) -> list[str]:
    serves = " with ".join(filter(None, (arm.release or "your own lists", arm.placement)))
    counts = arm.users, arm.lists, arm.clicks, arm.weighted_events
    return [arm.name, serves, f"{arm.share:g}%", *(f"{count:,.0f}" for count in counts)]


def figures(report: Analysis, arm: ArmReport, measure: Measure) -> list[str]:
    """The difference is given as a share of the control's mean, unless that is zero."""
    figure, control = arm.measures[measure], report.arms[0].measures[measure].mean
    cells = [arm.name, f"{figure.mean:.4g}", "too early", "", ""]
    if figure.interval:
        cells[2] = f"{max(figure.interval.low, 0):.4g} to {figure.interval.high:.4g}"
    if over := figure.over_control:
        mean, low, high = (f"{max(value / control, -1):+.1%}" if control else f"{value:+.4g}" for value in over)
        cells[3:] = mean, f"{low} to {high}"
    return cells


def finding(over_control: Interval | None) -> str:
    return over_control.finding if over_control else ""


def _more(days: float) -> str:
    return "over a year more" if days > 365 else "another " + duration(max(days * DAY_SECONDS, 1))
