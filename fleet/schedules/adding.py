"""Checks a new schedule, and takes the user's consent to its restarts."""

from collections.abc import Callable
from pathlib import Path

from fleet.campaign.restart.consent import get_consent
from fleet.errors import InputError
from fleet.records import Plan
from fleet.schedules.consent import consent_for
from fleet.schedules.orders import options_of, planned
from fleet.schedules.registry import Order
from fleet.store.addresses import has_credentials
from fleet.store.dataset import Dataset


def dataset_location(dataset: str | Path) -> str:
    if has_credentials(dataset):
        raise InputError(
            "bad-schedule",
            "A schedule saves no credentials, so its runs could not use those in the dataset's URI.",
            "Put them in the AWS credentials file, or in the environment of `tick` or `serve`.",
        )
    return Dataset(dataset).location


def agreed(order: Order, yes: bool, confirm: Callable[[Plan], bool] | None) -> tuple[str, dict[str, str]]:
    """The job's name, and the terms of each restart."""
    options_of(order).access()
    inventory = order.inventory and Path(order.inventory)
    if order.inventory == "-" or (inventory and inventory.exists() and not inventory.is_file()):
        raise InputError(
            "bad-schedule", f"Each run reads the inventory again, so {inventory} must be a file."
        )
    plan = planned(order)
    get_consent(plan, yes, confirm)
    return plan.job.name, consent_for(plan, order)
