"""Has Hydra remember the steps that it repeats for every config, of which the tests compose thousands.

Each result is kept under all of the text that it was made from, so a changed file is never mistaken for an earlier one.
Commands that a test starts in a new process use Hydra as it comes.
"""

import functools
import io
import pickle

import omegaconf.base
from hydra._internal import defaults_list
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from omegaconf import OmegaConf


def install():
    omegaconf.base.parse = functools.cache(omegaconf.base.parse)
    load, merge, kept = OmegaConf.load, ConfigLoaderImpl._compose_config_from_defaults_list, {}

    def remembered(key, make):
        if key not in kept:
            kept[key] = pickle.dumps(make())
        return pickle.loads(kept[key])  # a copy, which the caller may change

    def load_once(file):
        if not isinstance(file, io.TextIOBase):
            return load(file)
        text = file.read()
        file.seek(0)
        return remembered(text, lambda: load(file))

    def merge_once(loader, defaults, repo):
        key = repr([(default, repo.load_config(config_path=default.config_path)) for default in defaults])
        return remembered(key, lambda: merge(loader, defaults, repo))

    def choices_once(overrides, defaults, self_added):
        key = "choices", repr((overrides.known_choices, defaults, self_added))
        if key not in kept:
            kept[key] = choices(overrides, defaults, self_added)  # Hydra only reads it
        return kept[key]

    choices, defaults_list._create_interpolation_map = defaults_list._create_interpolation_map, choices_once
    OmegaConf.load = staticmethod(load_once)
    ConfigLoaderImpl._compose_config_from_defaults_list = merge_once
