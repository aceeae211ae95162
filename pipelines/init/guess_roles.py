"""Which columns of a log hold the user, the item, the time and the rest: by content, then by name."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa

from shortlist.errors import InputError
from shortlist.io.cells import text_column
from shortlist.io.names import listing, name_key, require_column, words
from shortlist.io.numbers import read_number
from shortlist.io.times import date_readings, time_column
from shortlist.pipelines.init.content import cells_of, coarser_times, is_constant, is_full, mostly

_ID = "(?:id|ids|uid|uuid|guid|key|no|nr|num|number|nummer|code|ref|hash|sk|idx|index)"
_PEOPLE = (
    "user|customer|cust|person|reviewer|visitor|member|client|account|buyer|shopper|reader|viewer|listener|player|"
    "subscriber|student|learner|patron|household|guest|kunden?|nutzer|cliente|usuario|utilisateur"
)
_THINGS = (
    "item|product|prod|stock|article|content|movie|film|video|book|song|track|game|app|post|story|news|course|recipe|"
    "listing|business|venue|restaurant|hotel|job|anime|goods|offer|document|doc|artikel|produkt|producto|produit|produto"
)
_AN_END = r"\b(to|until|end|ends|expires|expiry)\b"
_NOT_THE_EVENT = (
    r".*(ship|deliver|birth|signup|regist|join|updat|modif|expir|due|releas|publish|ingest|load|duration|zone).*"
)

# For each role, patterns over a name without case and punctuation, best first.
_NAMES = {
    "user": (
        "userid",
        f"(?:{_PEOPLE}){_ID}|id(?:{_PEOPLE})|uid",
        f"(?:{_PEOPLE})",
        f".*(?:{_PEOPLE})(?:unique|pseudo)?{_ID}|(?:distinct|anonymous|cookie){_ID}",
        f"(?:{_PEOPLE})?(?:email|login)|(?:{_PEOPLE})name|(?:author|profile){_ID}",
        f"(?:session|visit|device){_ID}|session",
    ),
    "item": (
        "itemid",
        f"(?:{_THINGS}){_ID}|id(?:{_THINGS})|iid|aid",
        f"(?:{_THINGS})|(?:asin|sku|isbn|ean|upc|gtin)(?:{_ID}|13)?",
        f".*(?:{_THINGS}){_ID}|.*(?:sku|asin)",
        f"(?:artist|album|page|variant|episode|show|place|title){_ID}",
        f"(?:line)?(?:{_THINGS})(?:name|title|description|url)|title|url|artist",
    ),
    "time": (
        "(?:event)?(?:timestamp|datetime|time|date|ts)(?:utc|ms)?|unix.*time.*|derivedtstamp",
        "(?:invoice|order|purchase|transaction|review|rating|visit|view|click|created|occurred).*(?:date|time|timestamp|at|on)"
        "|collectortstamp",
        ".*(?:time|tstamp|date|datum|fecha|epoch).*|.*edat|day|when|t",
    ),
    "basket": (
        "(?:basket|cart|order|invoice|transaction|receipt|bestell|rechnungs)" + _ID,
        "basket|invoice",
        "(?:session|visit)" + _ID + "|session",
    ),
    "request_id": (
        "(?:request|ranking|slate|search|srch|recommendation|rec)(?:id|uid|uuid)",
        "(?:impression|list|query)id",
    ),
    "position": ("position|(?:list|item|result|display|slot)(?:position|pos|rank|index)", "pos|slot|rank"),
    "rating": ("ratings?", "stars?|overall|(?:user|star|review|book|my)(?:rating|score|stars)|bewertung", "score"),
    "type": (
        ".*(?:event|action|interaction|behaviou?r|activity|feedback)(?:type|name|kind)(?<!transactiontype)",
        "event|action|interaction|behaviou?r|activity|feedback",
        "(?:is)?(?:click|clicked|liked)|label",
        "(?:transaction)?type|(?:order)?status",
    ),
    "quantity": (
        "quantity|qty|menge|anzahl|cantidad|quantité",
        "(?:line|order)?(?:item)?(?:quantity|qty)(?:ordered|sold)?|units",
    ),
}
_REQUIRED = ("user", "item", "time")
EVENT_ROLES, LIST_ROLES = (*_REQUIRED, "rating", "type", "quantity", "basket"), ("request_id", "position")
_MAX_TYPES = 50
_COMMON_TYPES = {"view", "pv", "click", "cart", "addtocart", "buy", "purchase", "sale", "like", "return", "refund"}
NONE = "none"
_NO_TIMES = (
    "A log needs times, since Shortlist learns what comes next, and no column seems to hold any. Export them too, or "
    "name the column with --time, and with --time-format if it is spelled in an unusual way."
)


def guess_roles(
    sample: pa.Table, given: Mapping[str, str | None], time_format: str | None, wanted: Sequence[str] = EVENT_ROLES
) -> dict[str, str]:
    """The column for each of the `wanted` roles that the log has.

    `given` has the columns that the user named, by role. They win, and `none` leaves an optional role empty.
    """
    names = sample.column_names
    roles = {
        role: require_column(names, name, cure=f"Correct {flag_of(role)}.")
        for role, name in given.items()
        if name and role in wanted and (role in _REQUIRED or name != NONE)
    }
    cells = {name: cells_of(sample[name]) for name in names}
    clocks = [
        name
        for name in names
        if mostly([bool(re.fullmatch(r"(?i)\d\d?:\d\d(:[\d.]+)? ?([ap]m)?", cell)) for cell in cells[name]])
    ]
    questions = []
    for role in wanted:
        if given.get(role):
            continue
        free = [name for name in names if name not in roles.values() and name not in clocks]
        if role == "time":
            candidates = _time_candidates(sample.select(free), cells, time_format)
        else:
            candidates = _candidates(role, sample.select([name for name in free if _could_be(role, cells[name])]))
        if role == "type" and not candidates:
            candidates = [name for name in free if _holds_event_types(cells[name])]
        if len(candidates) == 1 and not _is_doubtful(role, candidates[0], sample):
            roles[role] = candidates[0]
        elif (candidates and role != "basket") or role in _REQUIRED:
            questions.append((role, candidates))
    if questions:
        raise InputError(_questions_text(questions, sample.drop_columns(list(set(roles.values())))))
    named_clocks = [
        name
        for name in clocks
        if re.fullmatch(r"(event|order|invoice|transaction|uhr)?(time|zeit)(ofday)?", name_key(name))
    ]
    if (
        "time" in roles
        and len(named_clocks) == 1
        and not any(re.search(r":(?!00)", cell) for cell in cells[roles["time"]])
    ):
        roles["time_of_day"] = named_clocks[0]
    return roles


def guess_time_column(sample: pa.Table, id_name: str) -> str | None:
    """In a table of items or users whose ids repeat, the column of times that tells the rows of one id apart."""

    def distinct(*names: str) -> int:
        return len(pa.table({name: text_column(sample[name]) for name in names}).group_by(names).aggregate([]))

    if (ids := distinct(id_name)) > 0.99 * len(sample):
        return None
    cells = {name: cells_of(sample[name]) for name in sample.column_names if name != id_name}
    timed = [
        name for name in cells if _holds_times(cells[name], None) and not re.search(_AN_END, " ".join(words(name)))
    ]
    timed += [name for name in _best_named("time", list(cells)) if are_spreadsheet_days(cells[name])]
    best = max(_best_named("time", timed) + timed, key=lambda name: distinct(id_name, name), default=None)
    return best if best and distinct(id_name, best) > (ids + len(sample)) / 2 else None


def are_spreadsheet_days(cells: Sequence[object]) -> bool:
    """Day numbers from 1990 to 2050, as a spreadsheet saves a date that has lost its format."""
    return bool(cells) and all(32_874 <= (read_number(cell) or 0) <= 54_789 for cell in cells)


def name_rank(role: str, name: str) -> int:
    """Lower is a better name for the role; the number of patterns means that it is none."""
    # `user_id:token` carries its type, and `properties.sku` its parent.
    spellings = {name_key(name), name_key(name.partition(":")[0]), name_key(name.rpartition(".")[2])}
    patterns = _NAMES[role]
    ranks = (rank for rank, pattern in enumerate(patterns) if any(re.fullmatch(pattern, text) for text in spellings))
    return next(ranks, len(patterns))


def is_named_as(role: str, name: str) -> bool:
    return name_rank(role, name) < len(_NAMES[role])


def _best_named(role: str, names: Sequence[str]) -> list[str]:
    ranks = {name: name_rank(role, name) for name in names}
    best = min([*ranks.values(), len(_NAMES[role]) - 1])
    return [name for name in names if ranks[name] == best]


def _candidates(role: str, sample: pa.Table) -> list[str]:
    """The best-named of the columns that vary and, for a user or an item, are mostly filled."""
    named = [name for name in sample.column_names if is_named_as(role, name)]
    varied = [name for name in named if not is_constant(sample[name])]
    best = _best_named(role, varied) or _best_named(role, named)
    if role not in _REQUIRED or not (full := _best_named(role, [name for name in varied if is_full(sample[name])])):
        return best
    # A title, a URL or a session is only a last resort, so it takes the user's word to prefer it to a sparse id.
    return list(dict.fromkeys(best + full)) if name_rank(role, full[0]) == len(_NAMES[role]) - 1 else full


def _is_doubtful(role: str, name: str, sample: pa.Table) -> bool:
    """An `app_id` that is always the same is no item. A `user_id` is the user even in a log of one."""
    return role in ("user", "item") and name_rank(role, name) > 0 and is_constant(sample[name])


def _could_be(role: str, cells: list[str]) -> bool:
    if role == "type":
        return 0 < len(set(cells)) <= _MAX_TYPES
    if role in ("rating", "quantity", "position"):
        return not cells or mostly([read_number(cell) is not None for cell in cells])
    return not mostly([cell.startswith(("[", '{"')) for cell in cells])


def _holds_event_types(cells: list[str]) -> bool:
    kinds = {name_key(cell) for cell in cells}
    return len(kinds) <= 10 and len(kinds & _COMMON_TYPES) >= 2


def _holds_times(cells: list[str], time_format: str | None) -> bool:
    times = time_column(pa.array(cells, pa.string()), time_format).is_valid().to_pylist()
    return mostly([valid or bool(date_readings(cell)) for valid, cell in zip(times, cells, strict=True)])


def _time_candidates(sample: pa.Table, cells: Mapping[str, list[str]], time_format: str | None) -> list[str]:
    timed = [
        name
        for name in sample.column_names
        if _holds_times(cells[name], time_format) and not re.fullmatch(_ID, "".join(words(name)[-1:]))
    ]
    likely = [name for name in timed if not re.fullmatch(_NOT_THE_EVENT, name_key(name))] or timed
    likely = [name for name in likely if is_full(sample[name]) and not is_constant(sample[name])] or likely
    if coarser := coarser_times(sample.select(likely), time_format):
        likely = [name for name in likely if name not in coarser]
        return _best_named("time", likely) or likely
    named = _best_named("time", [name for name in sample.column_names if cells[name] and name not in timed])
    if not (best := _best_named("time", likely)) and named and name_rank("time", named[0]) == 0:
        return named  # its spelling is unknown, and the complaint about that is the useful one
    return best or likely or named


def flag_of(role: str) -> str:
    return "--" + role.replace("_", "-")


def _questions_text(questions: list[tuple[str, list[str]]], free: pa.Table) -> str:
    def described(name: str) -> str:
        fault = ", and nothing else" if is_constant(free[name]) else "" if is_full(free[name]) else "; mostly empty"
        return f"{listing([name])} (such as {listing(cells_of(free[name])[:1])}{fault})"

    lines = []
    for role, candidates in questions:
        if role == "time" and not candidates:
            lines.append(_NO_TIMES)
            continue
        shown = list(map(described, (candidates or free.column_names)[:20]))
        otherwise = "" if role in _REQUIRED else f", or {flag_of(role)} {NONE}"
        offer = f"Candidates: {', '.join(shown)}." if shown else "No column is left for it."
        lines.append(
            f"Cannot tell which column is the {role}. {offer} Settle it with {flag_of(role)} COLUMN{otherwise}."
        )
    return "\n".join(lines)
