"""An algorithm that has no YAML file takes the defaults and the presets of the class that it derives from."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest.mock import patch

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING

from fql_trainer.algorithms.base.algorithm import ALGORITHMS, Algorithm

#: The groups whose options end in the name of an algorithm.
PRESETS = ("tuned/env", "tuned/experiment")


@contextlib.contextmanager
def inheriting(names: Sequence[str], files: Mapping[str, list[str]]) -> Iterator[None]:
    """Within this block, Hydra knows `algo=NAME` for those names. `files` lists the options of each group."""
    store, with_files = ConfigStore.instance(), {ALGORITHMS.get(name): name for name in files["algo"]}
    with patch.object(store, "repo", copy.deepcopy(store.repo)):
        for name in names:
            variant = ALGORITHMS.get(name)
            if variant and (base := next((kind for kind in variant.__mro__ if kind in with_files), None)):
                parent, defaults = with_files[base], {"name": name, **_new_defaults(variant, base)}
                store.store(name, {"defaults": [parent, "_self_"], "algo": defaults}, "algo", "_global_")
                for group in PRESETS:
                    for preset in (option for option in files[group] if option.endswith(f"_{parent}")):
                        store.store(preset.removesuffix(parent) + name, {"defaults": [preset]}, group, "_global_")
        yield


def _new_defaults(variant: type[Algorithm], base: type[Algorithm]) -> dict[str, Any]:
    def defaults(kind: type[Algorithm]) -> dict[str, Any]:
        return {
            key: MISSING if field.is_required() else field.get_default(call_default_factory=True)
            for key, field in kind.model_fields.items()
        }

    return {key: value for key, value in defaults(variant).items() if (key, value) not in defaults(base).items()}
