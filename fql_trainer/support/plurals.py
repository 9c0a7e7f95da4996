"""Numbers of things, as messages write them."""

from typing import SupportsInt


def amount(number: SupportsInt, noun: str) -> str:
    """The number with its noun, which must have a regular plural.

    Example:
        >>> amount(1, "row"), amount(2500, "long pause")
        ('1 row', '2,500 long pauses')
    """
    return f"{int(number):,} {noun}{'' if int(number) == 1 else 's'}"
