"""Nicknames for agents: never two alike in a job."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

TREES = tuple(
    """
    Ash Birch Cedar Elm Fir Hazel Juniper Larch Maple Oak Pine Rowan Spruce Willow Yew Alder Aspen
    Beech Cherry Cypress Acacia Almond Apple Apricot Balsa Banyan Baobab Basswood Bay Boxwood
    Buckeye Cacao Camphor Carob Cashew Catalpa Chestnut Cinnamon Citron Clove Coconut Cottonwood
    Damson Dogwood Ebony Elder Eucalyptus Fig Ginkgo Guava Hawthorn Hemlock Hickory Holly Hornbeam
    Ironwood Jacaranda Jarrah Kapok Kauri Koa Laburnum Laurel Lemon Lime Linden Loquat Lychee
    Magnolia Mahogany Mango Mangrove Medlar Mesquite Mimosa Mulberry Myrtle Neem Nutmeg Olive Palm
    Papaya Peach Pear Pecan Persimmon Pistachio Plum Poplar Quince Redwood Rosewood Sandalwood
    Sassafras Sequoia Sycamore Tamarind Teak Tupelo Walnut
    """.split()  # noqa: SIM905
)


class Nicknames:
    """The supply of a job's unused nicknames."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._series: dict[tuple[str, ...], Iterator[str]] = {}

    def next(self, candidates: tuple[str, ...] = ()) -> str:
        """Return each candidate in turn, then each again with a number: Ash, …, Ash 2."""
        if candidates not in self._series:
            self._series[candidates] = _numbered(candidates or TREES)
        name = next(name for name in self._series[candidates] if name not in self._taken)
        self._taken.add(name)
        return name


def _numbered(names: tuple[str, ...]) -> Iterator[str]:
    yield from names
    for number in itertools.count(2):
        yield from (f"{name} {number}" for name in names)
