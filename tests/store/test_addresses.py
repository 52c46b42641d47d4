"""Azure's addresses and its lack of a move. Nothing here contacts a server."""

from pathlib import Path

import pytest
from pyarrow import fs

from fleet import StoreError
from fleet.store.addresses import has_credentials, without_credentials
from fleet.store.dataset import Dataset
from fleet.store.storage import Storage
from tests.rig.tables import append_each, numbers

TOKEN = "sv=2024-11-04&sp=rw&sig=hush%2Bhush%3D"


@pytest.mark.parametrize(
    ("address", "secret"),
    [
        (f"abfs://box@account.dfs.core.windows.net/data?{TOKEN}", True),
        ("s3://key:hush/hush@bucket/data", True),
        ("abfs://box@account.dfs.core.windows.net/data?enable_tls=true", False),
        ("s3://bucket/data?region=us-east-1&endpoint_override=127.0.0.1:9000", False),
        ("folder?sig=1", False),
    ],
)
def test_a_token_counts_as_a_credential(address, secret):
    assert has_credentials(address) == secret


def test_a_token_is_in_no_message():
    address = f"nowhere://box/data?{TOKEN}"
    with pytest.raises(StoreError) as caught:
        Dataset(address)
    assert "hush" not in str(caught.value)
    assert "hush" not in without_credentials(f"GET /box?{TOKEN} failed for sig hush+hush=", address)


def test_a_uri_that_was_made_a_path_names_no_folder():
    with pytest.raises(StoreError, match="lacks a slash") as caught:
        Dataset(Path(f"abfs://box/data?{TOKEN}"))
    assert "hush" not in str(caught.value)


def test_a_file_system_that_cannot_move_holds_a_dataset(tmp_path):
    class WithoutMove(fs.LocalFileSystem):
        def move(self, source, target):
            raise NotImplementedError

        def copy_file(self, source, target):
            self.create_dir(target.rpartition("/")[0])
            super().copy_file(source, target)

    dataset = Dataset(tmp_path)
    dataset.storage = Storage(WithoutMove(), str(tmp_path), dataset.location)
    append_each(dataset, [1, 2])
    assert numbers(dataset) == [1, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["fingerprints"]
