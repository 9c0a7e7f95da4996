"""`dataset.relative_actions`: which observed number each action is an offset from."""

from fql_trainer.data.choosing import action_names, action_places
from fql_trainer.data.names import bare
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.specs import TaskSpec
from fql_trainer.support.errors import UserError, did_you_mean
from fql_trainer.support.keys import plain

KEY = "dataset.relative_actions"
WHOLE_NUMBERS = "For positions in whole numbers, such as an encoder's ticks, set dataset.actions=continuous."


def relative_places(settings: DatasetSettings, spec: TaskSpec) -> dict[int, int]:
    """By the place in an action, a place in an observation."""
    if not (wanted := settings.relative_actions):
        return {}
    if spec.action.discrete:
        raise UserError(f"{KEY} is for continuous targets, and these actions are read as discrete. {WHOLE_NUMBERS}")
    if wanted is True:
        return _of_the_same_names(spec)
    places: dict[int, int] = {}
    for action, column in wanted.items():
        acted, observed = action_places(KEY, action, spec.action, spec.joints), _observed_places(column, spec)
        if len(acted) != len(observed):
            raise UserError(
                f"{KEY} pairs {action}, which has {len(acted)} numbers, with {column}, which has {len(observed)}. "
                "Pair them one by one."
            )
        if set(acted) & spec.action.levels.keys() or set(observed) & spec.observation.encoded.keys():
            raise UserError(
                f"{KEY} pairs {action} with {column}, and one is read as a label or a level. {WHOLE_NUMBERS}"
            )
        places |= dict(zip(acted, observed, strict=True))
    return dict(sorted(places.items()))


def about_relative_actions(settings: DatasetSettings, spec: TaskSpec) -> list[str]:
    acted, observed = action_names(spec.action, spec.joints), _observed_names(spec)
    pairs = [f"{acted[at]} from {observed[place]}" for at, place in relative_places(settings, spec).items()]
    return [f"These actions are learned as offsets: {', '.join(pairs)}."] if pairs else []


def _observed_names(spec: TaskSpec) -> list[str]:
    joints = spec.joints.observation
    return [(joints[at] if at < len(joints) else "") or name for at, name in enumerate(spec.observation.columns)]


def _of_the_same_names(spec: TaskSpec) -> dict[int, int]:
    """A name may follow a word such as `action.`. Numbers that are only counted have no name."""
    acted, observed = action_names(spec.action, spec.joints), _observed_names(spec)
    known = [bare(name) for name in observed]
    places: dict[int, int] = {}
    for at, name in enumerate(acted):
        for spelled in (bare(name), bare(name.partition(".")[2])):
            if known.count(spelled) == 1 and not spelled.isdecimal():
                places.setdefault(at, known.index(spelled))
    for at, levels in spec.action.levels.items():  # a switch or a label stays as it is
        if places.pop(at, None) is not None and len(levels.values) > 2 and not levels.labels:
            raise UserError(f"{acted[at]} is read as a few levels, which cannot be offsets. {WHOLE_NUMBERS}")
    if not (places := {at: place for at, place in places.items() if place not in spec.observation.encoded}):
        raise UserError(
            f"{KEY}=true needs one observed column of each action's name. The actions are "
            f"{', '.join(acted[:20])}, and the observations {', '.join(observed[:40])}. Pair them "
            f'yourself, as in "{KEY}={{ACTION:COLUMN,ACTION:COLUMN}}".'
        )
    return places


def _observed_places(name: str, spec: TaskSpec) -> list[int]:
    """One column or joint, or all of a vector."""
    names, prefix = _observed_names(spec), spec.observation.prefix or ""
    keys = spec.observation.keys or {"observation": spec.observation.size}
    for spellings in (names, spec.observation.columns, [key for key, width in keys.items() for _ in range(width)]):
        spelled = ((plain(other), bare(other), plain(prefix + other)) for other in spellings)
        if places := [at for at, others in enumerate(spelled) if plain(name) in others]:
            return places
    raise UserError(
        f"{KEY} names {name}, which is not observed.{did_you_mean(name, names)} The observations are "
        f"{', '.join(names[:40])}."
    )
