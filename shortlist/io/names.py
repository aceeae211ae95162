"""Column names: how they are matched, made safe for Feast and SQL, and shown."""

import difflib
import re
import shlex
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache

from shortlist.columns import ITEM, KNOWN_FROM, STAMP, TITLE, USER
from shortlist.errors import InputError

RESERVED = frozenset({ITEM, USER, TITLE, KNOWN_FROM, STAMP, "hidden", "listed"})


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """What is left of a name without case, spaces and punctuation: `Customer ID` is `customer_id`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name).casefold())


def find_column(columns: Sequence[str], *wanted: str | None) -> str | None:
    """The column for the first of the wanted names that has one."""
    for name in filter(None, wanted):
        if name in columns:
            return name
        alike = [column for column in columns if name_key(column) == name_key(name)]
        if len(alike) > 1:
            raise InputError(f"The columns {listing(alike)} could each be {quoted(name)}. Give the exact name.")
        if alike:
            return alike[0]
    return None


def require_column(columns: Sequence[str], *wanted: str, cure: str) -> str:
    """As `find_column`, but it is an error if there is none. `cure` is the sentence that ends the message."""
    if found := find_column(columns, *wanted):
        return found
    nearest = difflib.get_close_matches(wanted[0], columns, n=1)
    hint = f" Did you mean {quoted(nearest[0])}?" if nearest else ""
    names = " or ".join(map(quoted, dict.fromkeys(wanted)))
    raise InputError(f"There is no column {names} among {listing(columns)}.{hint} {cure}")


def slug(name: str) -> str:
    """An attribute's name in Feast, SQL and filters: `Unit Price` is `unit_price`. A slug is its own slug."""
    unaccented = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    parts = re.findall("[a-z0-9]+", " ".join(words(unaccented)))
    if not parts or not "".join(words(unaccented)).isascii():  # names in other scripts must stay apart
        parts.append(f"{zlib.crc32(name_key(name).encode()):08x}")
    text = "_".join(parts)
    return f"attribute_{text}" if text in RESERVED or text[0].isdigit() else text


def slugs(names: Iterable[str]) -> dict[str, str]:
    """The slug of each name, numbered where two would be the same."""
    taken: dict[str, str] = {}
    for name in names:
        candidate, number = slug(name), 1
        while candidate in taken.values():
            number += 1
            candidate = f"{slug(name)}_{number}"
        taken[name] = candidate
    return taken


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(values: Iterable[object], most: int = 20) -> str:
    """For a message: the first `most` values in quotes, and how many more there are."""
    shown = [quoted(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "") or "none"


def sql_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def sql_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def as_flag(flag: str, value: str) -> str:
    """For pasting into a shell. SQL is full of single quotes, so double ones read better where they are safe."""
    return f"{flag} {shlex.quote(value)}" if re.search(r'["$`\\!]', value) else f'{flag} "{value}"'
