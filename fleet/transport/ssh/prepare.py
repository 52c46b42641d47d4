"""Asks the user about unknown host keys and passphrases before a run, since its workers cannot."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from pathlib import Path

from fleet.errors import HostError, InputError
from fleet.records import Host
from fleet.transport.access import Access
from fleet.transport.janitor import Janitor
from fleet.transport.ssh.dial import dial
from fleet.transport.ssh.keys import Keyring
from fleet.transport.ssh.login import LockedKey
from fleet.transport.ssh.passphrases import Unlocker
from fleet.transport.ssh.settings import Settings, settings_for
from fleet.transport.ssh.trust import OfferedKey, Trust, UnknownKey, fingerprint

THREADS = 32
Confirm = Callable[[list[tuple[str, str]]], bool]


@contextmanager
def prepared_for_ssh(hosts: Sequence[Host], access: Access, confirm: Confirm | None) -> Iterator[Access]:
    if access.ssh_config and not access.ssh_config.exists():
        raise InputError(
            "ssh-config", f"There is no SSH configuration at {access.ssh_config}.", "Check --ssh-config."
        )
    with closing(Janitor("fleet-ssh-")) as janitor:
        access = replace(access, folder=Path(janitor.folder))
        with closing(Unlocker(access, has_terminal=confirm is not None)) as unlocker:
            if confirm or unlocker.can_ask:
                access = _Interview(access, confirm, unlocker).settle(hosts)
            yield access


class _Interview:
    """Tries the hosts that might raise a question. Any other fault is left for the run to report."""

    def __init__(self, access: Access, confirm: Confirm | None, unlocker: Unlocker) -> None:
        self._access = access
        self._confirm = confirm
        self._unlocker = unlocker

    def settle(self, hosts: Sequence[Host]) -> Access:
        with ThreadPool(min(THREADS, len(hosts))) as pool:
            pending = {
                host.name: found
                for host, found in zip(hosts, pool.map(self._settings, hosts), strict=True)
                if found
            }
            # One key usually opens every host, so a few logins settle it for all.
            sample: int | None = THREADS
            # Hosts behind a jump host show their keys only once it is trusted and logged in to.
            while pending:
                tried = [name for name, settings in pending.items() if self._may_be_unknown(settings)]
                if not tried:
                    pending = {
                        name: settings for name, settings in pending.items() if self._may_be_locked(settings)
                    }
                    tried, sample = list(pending)[:sample], None
                errors = pool.map(self._try, [pending[name] for name in tried], chunksize=1)
                for name in self._answer(dict(zip(tried, errors, strict=True)), pending):
                    del pending[name]
        return self._access

    def _settings(self, host: Host) -> Settings | None:
        try:
            return settings_for(host, self._access)
        except HostError:
            return None

    def _may_be_unknown(self, settings: Settings) -> bool:
        return self._confirm is not None and any(
            Trust(hop, self._access).may_ask() for hop in settings.hops()
        )

    def _may_be_locked(self, settings: Settings) -> bool:
        for hop in settings.hops() if self._unlocker.can_ask else []:
            with closing(Keyring(hop, self._access)) as keyring:
                if not hop.batch_mode and any(identity.sign is None for identity in keyring.identities):
                    return True
        return False

    def _try(self, settings: Settings) -> HostError | None:
        try:
            dial(settings, self._access).close()
        except HostError as error:
            return error
        return None

    def _answer(self, errors: dict[str, HostError | None], pending: dict[str, Settings]) -> list[str]:
        """Put the questions, and return the hosts for which there is nothing more to ask."""
        offers: dict[str, OfferedKey] = {}
        labels: dict[tuple[str, bytes], tuple[str, OfferedKey]] = {}
        for name, error in errors.items():
            if (
                isinstance(error, UnknownKey)
                and (trust := Trust(error.offered.settings, self._access)).may_ask()
            ):
                offers[name] = offer = error.offered
                owner = name if offer.settings == pending[name] else "jump host"
                labels.setdefault((trust.name, offer.key), (f"{owner} ({trust.name})", offer))
        accepted = bool(labels) and self._accept(list(labels.values()))
        return [
            name
            for name, error in errors.items()
            if not (accepted and name in offers)
            and not (
                isinstance(error, LockedKey)
                and not pending[name].batch_mode
                and self._unlocker.unlock(error.path)
            )
        ]

    def _accept(self, offers: list[tuple[str, OfferedKey]]) -> bool:
        shown = [(label, fingerprint(offer.key)) for label, offer in offers]
        if not (self._confirm and self._confirm(shown)):
            return False
        unkept = set()
        for _, offer in offers:
            trust = Trust(offer.settings, self._access)
            if not trust.record(offer.key):
                unkept.add((trust.name, fingerprint(offer.key)))
        self._access = replace(self._access, confirmed=self._access.confirmed | unkept)
        return True
