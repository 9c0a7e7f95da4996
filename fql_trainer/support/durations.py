"""How long something takes, in words."""

from fql_trainer.support.plurals import amount

UNITS = {"year": 365 * 86_400, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def as_time(seconds: float) -> str:
    """
    >>> as_time(90), as_time(300_000)
    ('90 seconds', '3 days')
    """
    unit = next((unit for unit, size in UNITS.items() if seconds >= 2 * size), "second")
    return amount(max(1, round(seconds / UNITS[unit])), unit)


def as_steps_and_time(steps: float, seconds_each: float | None) -> str:
    """
    >>> as_steps_and_time(8_449, 300), as_steps_and_time(8_449, None)
    ('about 8,400 steps (29 days)', 'about 8,400 steps')
    """
    time = f" ({as_time(steps * seconds_each)})" if seconds_each else ""
    return f"about {float(f'{steps:.2g}'):,.0f} steps{time}"
