"""Objects in S3-compatible storage, through Arrow's own client. Keys and the endpoint come from the environment."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from shortlist.errors import InputError

BUFFER_SIZE = 8 << 20
CURE = "Check the address, the network, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and any AWS_ENDPOINT_URL."


@dataclass(frozen=True)
class S3Object:
    key: str  # with the bucket in front

    def __str__(self) -> str:
        return f"s3://{self.key}"

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.key)

    def open_stream(self) -> pa.NativeFile:
        """Unpacked, if its name says that it is compressed."""
        return filesystem(self.key).open_input_stream(self.key, buffer_size=BUFFER_SIZE)

    def open_file(self) -> pa.NativeFile:
        return filesystem(self.key).open_input_file(self.key)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Each piece is a request of its own, so an object that is replaced meanwhile would come as a mix of two."""

        def version() -> tuple[int, int]:
            info = filesystem(self.key).get_file_info(self.key)
            return info.size, info.mtime_ns

        before = version()
        yield
        if version() != before:
            raise InputError(f"{self} was replaced while it was being read. Try again once the export is done.")


def filesystem(key: str) -> Any:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return _filesystem(key.partition("/")[0], endpoint, region, os.environ.get("AWS_ACCESS_KEY_ID"))


@cache
def _filesystem(bucket: str, endpoint: str | None, region: str | None, identity: str | None) -> Any:
    """A client keeps the keys that it started with, so another `identity` gets another."""
    from pyarrow import fs

    region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
    return fs.S3FileSystem(endpoint_override=endpoint, region=region, connect_timeout=10, request_timeout=60)


def find_objects(address: str) -> dict[S3Object, PurePosixPath | None]:
    """The one object, or those that match a glob, or all under a prefix: then each with its path from there."""
    from pyarrow import fs

    pattern = address.removeprefix("s3://").rstrip("/")
    folder = re.sub(r"/[^/]*[*?\[].*", "", pattern)
    with reachable(address):
        if filesystem(pattern).get_file_info(pattern).is_file:
            return {S3Object(pattern): None}
        listed = filesystem(pattern).get_file_info(fs.FileSelector(folder, allow_not_found=True, recursive=True))
    files = [info.path for info in listed if info.is_file]
    if folder == pattern:
        return {S3Object(key): PurePosixPath(key).relative_to(folder) for key in files}
    is_deep = "**" in pattern
    matches = (key for key in files if fnmatchcase(key, pattern.replace("**/", "*")))
    return dict.fromkeys(S3Object(key) for key in matches if is_deep or key.count("/") == pattern.count("/"))


@contextmanager
def replacing_object(address: str) -> Iterator[pa.NativeFile]:
    """Readers find either the old object or the whole new one. Any stream that is closed appears, hence the draft."""
    key = address.removeprefix("s3://")
    draft = f"{key.rpartition('/')[0]}/.{uuid.uuid4().hex}.part"
    with reachable(address):
        try:
            with filesystem(key).open_output_stream(draft, compression=None) as stream:
                yield stream
            filesystem(key).copy_file(draft, key)
        finally:
            with suppress(OSError):
                filesystem(key).delete_file(draft)


@contextmanager
def reachable(address: object) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"Cannot use {address}: {str(error)[:300].rstrip('. ')}. {CURE}") from None
