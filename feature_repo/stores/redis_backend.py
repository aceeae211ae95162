"""Online rows in Redis: one hash for each release, so it is there whole or not at all."""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from shortlist.config.operations import StoreConfig
from shortlist.errors import InputError, StoreError
from shortlist.feature_repo.stores.backend import Backend, Found, Record
from shortlist.workspace import Workspace

STAMP = struct.Struct(">q")
OWNER = b"owner"

# A script runs alone, which makes the comparison of stamps and the whole write one step. A stamp alone is a
# tombstone. At `maxmemory` Redis lets a script finish if its first write frees memory, so an urgent one starts so.
WRITE = """
if ARGV[1] ~= '' and redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return 0 end
if ARGV[2] ~= '' then redis.call('HDEL', KEYS[1], '') end
for at = 3, #ARGV, 2 do
    local key, value = ARGV[at], ARGV[at + 1]
    if #value == 8 then
        redis.call('HSET', KEYS[1], key, value)
    else
        local old = redis.call('HGET', KEYS[1], key)
        local high, low = struct.unpack('>i4I4', value)
        local old_high, old_low = high, low
        if old then old_high, old_low = struct.unpack('>i4I4', old) end
        if high > old_high or (high == old_high and low >= old_low) then redis.call('HSET', KEYS[1], key, value) end
    end
end
return 1
"""


class RedisBackend(Backend):
    batch_size = 10_000  # Redis answers no reader during a write

    def __init__(self, workspace: Workspace, settings: StoreConfig, name: str, is_urgent: bool = False) -> None:
        """Urgent writes, and those that delete, go through even where Redis is full."""
        url = settings.redis_url or ""

        def connect(timeout: float) -> Any:
            # One immediate retry replaces a connection that died with a restart; waiting would stall requests.
            retry = Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
            return redis.Redis.from_url(url, socket_timeout=timeout, socket_connect_timeout=1, retry=retry)

        try:
            self._reader, self._writer = connect(timeout=1), connect(timeout=30)
        except ValueError:  # its text may quote the password
            raise InputError("`store.redis_url` cannot be read. Write it as redis://:PASSWORD@HOST:6379/0.") from None
        self._write = self._writer.register_script(WRITE)
        self._workspace, self._settings, self._is_urgent = workspace, settings, is_urgent
        self._name = f"{settings.namespace}:{name}"

    def read(self, keys: Sequence[bytes]) -> list[Found]:
        with self._reachable():
            values = self._reader.hmget(self._name, keys) if keys else []
        return [
            (STAMP.unpack_from(value)[0], value[STAMP.size :]) if value and len(value) > STAMP.size else None
            for value in values
        ]

    def write(self, rows: Sequence[Record], provided: bytes | None = None) -> None:
        self.check_writable()
        is_urgent = self._is_urgent or any(row.value is None for row in rows)
        arguments = [provided or b"", b"!" * is_urgent, OWNER, STAMP.pack(0) + bytes(self._workspace.root)]
        for key, stamp, value in rows:
            arguments += key, STAMP.pack(stamp) + (value or b"")
        with self._reachable():
            if not self._write(keys=[self._name], args=arguments):
                raise StoreError("Redis was emptied. It will be refilled; try again then.")

    def count(self, prefix: bytes) -> int:
        pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", prefix) + b"*"
        with self._reachable():
            return len({key for key, _ in self._writer.hscan_iter(self._name, pattern, count=10_000)})

    def clear(self) -> None:
        if self._settings.role == "writer" and not self._other_owner():
            with self._reachable():
                self._writer.unlink(self._name)

    def check_writable(self) -> None:
        if self._settings.role == "reader":
            raise StoreError('This instance only reads (`store.role = "reader"`). Send writes to the writer.')
        if owner := self._other_owner():
            raise InputError(
                f"This release's rows in Redis belong to the workspace {owner}. In a copy, set another "
                '`store.namespace`, or `store.role = "reader"` to follow the original.'
            )

    def enqueue(self, values: Sequence[str], most: int) -> None:
        """Under this name lies a list in place of a hash. Beyond `most` values, the oldest are lost."""
        with self._reachable():
            if self._reader.rpush(self._name, *values) > most:
                self._reader.ltrim(self._name, -most, -1)

    def dequeue(self, count: int) -> list[bytes]:
        with self._reachable():
            values, _ = self._reader.pipeline().lrange(self._name, 0, count - 1).ltrim(self._name, count, -1).execute()
        return list(values)

    def owner(self) -> Path | None:
        """The workspace that wrote last."""
        (found,) = self.read([OWNER])
        return Path(found[1].decode()) if found else None

    def releases_in_namespace(self) -> list[str]:
        with self._reachable():
            keys = list(self._writer.scan_iter(f"{self._settings.namespace}:[0-9]*", count=1000, _type="hash"))
        return [key.decode().partition(":")[2] for key in keys]

    def _other_owner(self) -> Path | None:
        """The workspace that this one was copied from. One that was moved leaves nothing behind, and takes over."""
        owner = self.owner()
        return owner if owner and owner != self._workspace.root and Workspace(owner).releases() else None

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise StoreError(f"Redis failed: {error} Check the server that `store.redis_url` names.") from error
