"""known_hosts files: parsed once for each process, indexed, and only ever appended to."""

import base64
import fcntl
import hmac
import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

AUTHORITY = "@cert-authority"


@dataclass(frozen=True, slots=True)
class Entry:
    names: str
    key: bytes
    salt: bytes = b""
    digest: bytes = b""

    def covers(self, name: str) -> bool:
        if self.salt:
            return hmac.digest(self.salt, name.encode(), "sha1") == self.digest
        matching = [pattern for pattern in self.names.split(",") if matches(pattern.lstrip("!"), name)]
        return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def matches(pattern: str, name: str) -> bool:
    # Not fnmatch: the brackets of [host]:port are literal.
    return re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name) is not None


def key_type(key: bytes) -> str:
    return key[4 : 4 + int.from_bytes(key[:4])].decode("ascii", "replace")


class KnownHosts:
    """One file's entries. Lines that cannot be read are passed over, as ssh does."""

    def __init__(self) -> None:
        self.revoked: set[bytes] = set()
        self.authorities: list[Entry] = []
        self._by_name: dict[str, list[Entry]] = defaultdict(list)
        self._patterns: list[Entry] = []
        self._hashed: list[Entry] = []
        self._last_found = 0
        # How many hashed lines are known not to hold a name. A first contact asks several times.
        self._ruled_out: dict[str, int] = {}
        self._hashed_by_key: dict[bytes, list[Entry]] = defaultdict(list)

    def add_lines(self, text: bytes) -> None:
        for line in text.decode("utf-8-sig", "replace").splitlines():
            fields = line.split()
            marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
            if len(fields) < 3 or fields[0].startswith("#"):
                continue
            try:
                hashed = fields[0].split("|")[2:4] if fields[0].startswith("|1|") else []
                entry = Entry(fields[0].lower(), *map(base64.b64decode, [fields[2], *hashed]))
            except ValueError:
                continue
            if key_type(entry.key) == fields[1]:
                self._add(marker, entry)

    def _add(self, marker: str, entry: Entry) -> None:
        if marker == "@revoked":
            self.revoked.add(entry.key)
        elif marker == AUTHORITY:
            self.authorities.append(entry)
        elif marker:
            return
        elif entry.salt:
            self._hashed.append(entry)
            self._hashed_by_key[entry.key].append(entry)
        elif re.search(r"[*?!]", entry.names):
            self._patterns.append(entry)
        else:
            for name in entry.names.split(","):
                self._by_name[name].append(entry)

    def unhashed_keys(self, name: str) -> list[bytes]:
        entries = self._by_name.get(name, []) + [entry for entry in self._patterns if entry.covers(name)]
        return [entry.key for entry in entries]

    def keys(self, name: str) -> Iterator[bytes]:
        """Every key recorded for the name."""
        yield from self.unhashed_keys(name)
        # Each hashed line has its own salt, so it can only be tried. Hosts tend to be visited in the order
        # in which they were recorded, so the search spreads out from the last line found.
        first, end, start = self._ruled_out.get(name, 0), len(self._hashed), self._last_found
        found = False
        for step in range(end - first):
            index = first + (start - first + (step + 1) // 2 * (-1) ** step) % (end - first)
            if self._hashed[index].covers(name):
                self._last_found, found = index, True
                yield self._hashed[index].key
        if not found:
            self._ruled_out[name] = end

    def holds(self, name: str, key: bytes) -> bool:
        """Starting from the key spares the usual login any search of the hashed lines."""
        hashed = self._hashed_by_key.get(key, [])
        if len(hashed) > 1:
            return key in self.keys(name)
        return key in self.unhashed_keys(name) or any(entry.covers(name) for entry in hashed)


_lock = threading.Lock()
_loaded: dict[Path, tuple[tuple[int, ...], bytes, KnownHosts]] = {}


def known_hosts(path: Path) -> KnownHosts:
    """The file as it is now. If it has only grown, only the new lines are parsed."""
    with _lock:
        try:
            status = path.stat()
            version = (status.st_ino, status.st_size, status.st_mtime_ns)
            old_version, old_text, entries = _loaded.get(path) or ((), b"", KnownHosts())
            if version == old_version:
                return entries
            text = path.read_bytes()
        except OSError:
            return KnownHosts()
        if not (text.startswith(old_text) and old_text.endswith(b"\n")):
            old_text, entries = b"", KnownHosts()
        entries.add_lines(text[len(old_text) :])
        _loaded[path] = (version, text, entries)
        return entries


def record(path: Path, name: str, key: bytes, hashed: bool) -> None:
    """Append the key, unless another thread or process just did."""
    written = name
    if hashed:
        salt = os.urandom(20)
        digest = hmac.digest(salt, name.encode(), "sha1")
        written = f"|1|{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()}"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if known_hosts(path).holds(name, key):
            return
        size = file.seek(0, os.SEEK_END)
        unfinished = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        line = f"{written} {key_type(key)} {base64.b64encode(key).decode()}\n"
        file.write(("\n" + line if unfinished else line).encode())
