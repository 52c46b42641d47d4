"""From what the user gave as --dataset to its storage, keeping credentials out of sight."""

import re
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import pyarrow as pa
from pyarrow import fs

from fleet.errors import StoreError
from fleet.store.local_storage import LocalStorage
from fleet.store.storage import Storage

_URI = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]*://)(?P<credentials>[^/@]*:.*@)?(?P<path>[^?]*)\??(?P<query>.*)", re.S
)
_PUBLIC_OPTIONS = ("endpoint_override", "region", "scheme")


def has_credentials(address: str | Path) -> bool:
    uri = _URI.fullmatch(str(address))
    return bool(uri and uri["credentials"])


def open_storage(address: str | Path) -> Storage:
    if address == "":
        raise StoreError("bad-dataset", "The dataset's location is empty.", "Give a folder or a URI.")
    uri = _URI.fullmatch(str(address))
    if uri is None:
        return _local(Path(address).expanduser())
    options = urlencode([pair for pair in parse_qsl(uri["query"]) if pair[0] in _PUBLIC_OPTIONS], safe=":/")
    location = f"{uri['scheme']}{uri['path'].rstrip('/')}?{options}".removesuffix("?")
    try:
        filesystem, root = fs.FileSystem.from_uri(str(address))
    except (pa.ArrowException, OSError) as error:
        # pyarrow quotes the URI, whole or in part.
        cause = "pyarrow does not accept it" if uri["credentials"] else str(error).replace(uri[0], location)
        raise StoreError(
            "bad-dataset",
            f"Cannot open {location}: {cause}.",
            "Write s3://BUCKET/PATH, and percent-encode any credentials in it.",
        ) from None
    if isinstance(filesystem, fs.LocalFileSystem):
        return _local(Path(root))
    return Storage(filesystem, root, location)


def _local(path: Path) -> LocalStorage:
    folder = path.resolve()
    if re.search("[\ud800-\udfff]", str(folder)):
        raise StoreError("bad-dataset", f"{folder} is not a UTF-8 path.", "Rename it, or use a UTF-8 locale.")
    return LocalStorage(folder)
