from types import SimpleNamespace
from typing import Any

from fleet.campaign.progress.tally import Tally


class Ledger:
    @staticmethod
    def read(dataset: Any, run_id: str) -> Any:
        failed = dict(enumerate(Tally.read(dataset, run_id).failures()))
        return SimpleNamespace(accounts={0: SimpleNamespace(failed=failed)})
