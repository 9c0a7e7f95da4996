"""What a release offered stays. `interface.json` lists it: add to that file, and never take anything out."""

import importlib
import inspect
import json
from pathlib import Path

import fql_trainer

RELEASED = Path(__file__).with_name("interface.json")


def members(owner):
    """The public members that this package defines for a class, and not those that it inherits from a library."""
    ours = [base for base in owner.__mro__ if base.__module__.startswith("fql_trainer")]
    names = {name for base in ours for name in (*vars(base), *vars(base).get("__annotations__", ()))}
    return sorted(name for name in names if not name.startswith(("_", "model_")) or name == "__init__")


def arguments(value, released):
    """A new argument that can be given only by name breaks no call, wherever it stands."""
    if not (inspect.isfunction(value) or inspect.ismethod(value)):
        return []
    parameters = inspect.signature(value).parameters
    return [name for name, each in parameters.items() if each.kind != each.KEYWORD_ONLY or name in released]


def interface(policy, released):
    found = {f"policy.{name}": [] for name in (*vars(policy), *dict(policy.named_children())) if name[0] != "_"}
    for module in map(importlib.import_module, ("fql_trainer", "fql_trainer.algorithms", "fql_trainer.models")):
        for name in module.__all__:
            value = getattr(module, name)
            whole = f"{module.__name__}.{name}"
            found[whole] = arguments(value, released.get(whole, ()))
            for member in members(value) if inspect.isclass(value) else ():
                inner = f"{whole}.{member}"
                found[inner] = arguments(getattr(value, member, None), released.get(inner, ()))
    return found


def test_every_released_name_is_there_and_takes_its_arguments_in_their_order(run_folder):
    released = json.loads(RELEASED.read_text())
    now = interface(fql_trainer.load_policy(run_folder), released)
    assert {name: now[name][: len(names)] for name, names in released.items() if name in now} == released
