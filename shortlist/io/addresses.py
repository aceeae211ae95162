"""Where a table lies if it is no local file. Settings reach releases and reports, so none may hold a secret."""

import os
import re
from pathlib import Path

from shortlist.errors import InputError

_SCHEME = re.compile(r"([a-zA-Z][\w+.:-]+)://")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://")
_SECRET = re.compile(
    r"""://[^/\s'"@]*:[^\s'"]*@|s3://[^/\s'"]*@|://[^\s'"]*[?&]\w*(password|secret|token|key)\w*=""", re.I
)
SECRETS_CURE = (
    "Leave it out, and set PGPASSWORD, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Or put the whole address of a "
    "database into an environment variable, and give its name in single quotes, as in '$DATABASE_URL'."
)


def holds_secret(text: str) -> bool:
    return _SECRET.search(text) is not None


def is_address(place: object) -> bool:
    """Or the name of an environment variable that holds one, as in `$DATABASE_URL`."""
    return isinstance(place, str) and bool(_SCHEME.match(place) or _VARIABLE.fullmatch(place))


def s3_address(place: Path | str) -> str | None:
    address = _resolved(place)
    return address if address and address.startswith("s3://") else None


def postgres_address(place: Path | str | None) -> str | None:
    """As libpq takes it, without the name of an SQLAlchemy driver."""
    address = _resolved(place)
    return _POSTGRES.sub("postgresql://", address, 1) if address and _POSTGRES.match(address) else None


def _resolved(place: Path | str | None) -> str | None:
    if not isinstance(place, str) or not is_address(place):
        return None
    if variable := _VARIABLE.fullmatch(place):
        if not (address := os.environ.get(name := variable[1] or variable[2])):
            raise InputError(f"The environment variable {name} is not set. Set it to the table's address.")
        if not (_POSTGRES.match(address) or (address.startswith("s3://") and not holds_secret(address))):
            raise InputError(f"Set {name} to a postgresql:// address, or to an s3:// one without keys.")
        return address
    if holds_secret(place):
        raise InputError(f"The address holds a secret. {SECRETS_CURE}")
    if not (_POSTGRES.match(place) or place.startswith("s3://")):
        raise InputError(
            f"Shortlist cannot reach {place.partition('://')[0]}:// addresses. It takes files, s3:// and "
            "postgresql://. Export the table to one of those."
        )
    return place
