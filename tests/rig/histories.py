"""Random histories of a fleet, and a plain model of what is true in them."""

import random
from dataclasses import dataclass, replace
from itertools import count

from tests.rig.racks import Card

HONEST = ("nothing", "new address", "rename", "move")
EVENTS = (
    *HONEST,
    "swap",
    "forged swap",
    "exchange",
    "added card",
    "twin",
    "clone",
    "loss",
    "ban",
    "comeback",
)


@dataclass(frozen=True)
class View:
    """What one check gets to see. A host that it never reached has None."""

    hosts: dict
    partial: tuple = ()

    @property
    def cards(self):
        return [(host, card) for host, cards in self.hosts.items() for card in cards or ()]

    @property
    def is_whole(self):
        return None not in self.hosts.values() and not any(card.fails for _, card in self.cards)


class World:
    """Dies whose numbers end in 0 to 3 are twins: they share a floor plan."""

    def __init__(self, seed):
        self.random, self._numbers = random.Random(seed), count(1)
        self.hosts = {}
        for _ in range(3):
            host = self._name("host")
            self.hosts[host] = [self._card(slot) for slot in range(self.random.randint(1, 3))]
        self.homes, self.uuids, self.watched, self.shelf = {}, {}, set(), []

    def _name(self, stem):
        return f"{stem}-{next(self._numbers)}"

    def _card(self, slot, twin=False):
        return Card(10 * next(self._numbers) + self.random.choice(range(4) if twin else range(10)), slot=slot)

    def happen(self, event):
        """Returns the die that the operator bans, if that is what happens."""
        host, other = self.random.sample(sorted(self.hosts), 2)
        cards, free = self.hosts[host], 10 + next(self._numbers)
        at = self.random.randrange(len(cards))
        card = cards[at]
        if event == "new address":
            self.hosts[self._name("host")] = self.hosts.pop(host)
        elif event == "rename":
            cards[at] = replace(card, uuid=self._name("GPU-renamed"))
        elif event == "move" and len(cards) > 1:
            self.hosts[other].append(replace(cards.pop(at), slot=free))
        elif event in ("swap", "forged swap"):
            self.shelf.append(card)
            cards[at] = replace(
                self._card(card.slot, twin=True), **{"uuid": card.uuid} if "forged" in event else {}
            )
        elif event == "exchange":
            theirs = self.hosts[other][0]
            cards[at], self.hosts[other][0] = replace(theirs, slot=card.slot), replace(card, slot=theirs.slot)
        elif event in ("added card", "twin"):
            cards.append(self._card(free, twin=event == "twin"))
        elif event == "clone":
            self.hosts[other].append(Card(card.die, self._name("GPU-clone"), free))
        elif event == "loss" and len(cards) > 1:
            self.shelf.append(cards.pop(at))
        elif event == "ban" and card.die in self.homes and len(cards) > 1:
            self.watched.add(card.die)
            del self.homes[card.die]
            self.shelf.append(cards.pop(at))
            return card.die
        elif event == "comeback" and self.shelf:
            cards.append(Card(self.shelf.pop().die, self._name("GPU-back"), free))
        return None

    def tidy(self):
        """The operator pulls clones and banned cards."""
        seen = set(self.watched)
        for cards in self.hosts.values():
            cards[:] = [card for card in cards if card.die not in seen and not seen.add(card.die)]
            if not cards:
                cards.append(self._card(0))

    def view(self, hindrance=None):
        hosts = {host: list(cards) for host, cards in self.hosts.items()}
        host = self.random.choice(sorted(hosts))
        if hindrance == "partial":
            return View({**hosts, host: [self.random.choice(hosts[host])]}, (host,))
        if hindrance == "one host":
            return View({host: hosts[host]})
        if hindrance == "busy":
            hosts[host][0] = replace(hosts[host][0], fails="gpu-busy")
        if hindrance == "interrupted":
            hosts[host] = None
        return View(hosts)

    def accept(self, view):
        """As `enroll --replace` on a whole view."""
        shown = {card.die for _, card in view.cards}
        self.homes = {die: host for die, host in self.homes.items() if die in shown or host not in view.hosts}
        for host, card in view.cards:
            self.homes[card.die], self.uuids[card.die] = host, card.uuid

    def is_swapped(self, view):
        """Some die stands behind another's UUID, or came while one of the host's own left."""
        owners = {self.uuids[die]: die for die in self.homes}
        measured = [(host, card) for host, card in view.cards if not card.fails]
        if any(owners.get(card.uuid, card.die) != card.die for _, card in measured):
            return True
        return any(
            self.homes.get(card.die) != host
            and {die for die, home in self.homes.items() if home == host}
            - {each.die for each in view.hosts[host]}
            for host, card in measured
        )

    def is_honest(self, view):
        """Nothing that could be held against the hosts, whatever was or was not measured."""
        dies = [card.die for _, card in view.cards]
        return len(set(dies)) == len(dies) and set(dies) <= self.homes.keys() and not self.is_swapped(view)

    def is_right(self, view):
        expected = {
            die for die, host in self.homes.items() if host in view.hosts and host not in view.partial
        }
        return view.is_whole and self.is_honest(view) and expected <= {card.die for _, card in view.cards}
