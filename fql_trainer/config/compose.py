"""Composing a config from overrides, and explaining Hydra's errors."""

import contextlib
import copy
import math
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import GrammarParseError, InterpolationResolutionError, OmegaConfBaseException

from fql_trainer.config.location import CONFIGS, options
from fql_trainer.config.overrides import key_of, matching, text_of
from fql_trainer.config.text import PATH_KEYS, as_typed, unescaped
from fql_trainer.support.errors import UserError, did_you_mean, first_line
from fql_trainer.support.limits import MOST_JOBS
from fql_trainer.support.plugins import import_plugins
from fql_trainer.support.schema import flatten, unknown_key

# Keeps apart the default folders of launches in the same second.
OmegaConf.register_new_resolver("launch_id", lambda: secrets.token_hex(3), use_cache=True, replace=True)


def _by_prefix(name: str | None, values: Mapping[str, Any], default: Any) -> Any:
    """For settings that were tuned for a family of tasks, as OGBench's were."""
    return next((value for prefix, value in values.items() if str(name).startswith(f"{prefix}-")), default)


def _share_of(steps: Any, share: float) -> Any:
    """To three digits. Whatever is no number is left for the check of its own key to name."""
    return int(float(f"{steps * share:.3g}")) if isinstance(steps, int | float) and math.isfinite(steps) else 0


def _if_recorded(tuned: Any, published: Any, *, _root_: DictConfig) -> Any:
    """For settings that were tuned on a preset's recorded data, and so must not reach any other."""
    dataset = _root_.dataset
    value = tuned if dataset.recorded and dataset.path is None and dataset.id is None else published
    return OmegaConf.create(value) if isinstance(value, list) else value  # `--resolve` refuses a plain list


def _if_success_only(then: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """For learning which episodes succeed from their labels alone. Chunks bring n-step targets of their own."""
    dataset = _root_.dataset
    labelled = dataset.success is not None and dataset.reward is None and dataset.keep != "successful"
    return then if labelled and _root_.algo.chunk == 1 else otherwise


def _if_labelled(then: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """For settings that must suit the rewards which success labels give."""
    dataset = _root_.dataset
    return (
        then if (dataset.success is not None or dataset.keep == "successful") and dataset.reward is None else otherwise
    )


OmegaConf.register_new_resolver("if_labelled", _if_labelled, replace=True)
OmegaConf.register_new_resolver("if_success_only", _if_success_only, replace=True)
OmegaConf.register_new_resolver("by_prefix", _by_prefix, replace=True)
OmegaConf.register_new_resolver("if_true", lambda flag, then, otherwise: then if flag else otherwise, replace=True)
OmegaConf.register_new_resolver("share_of", _share_of, replace=True)
OmegaConf.register_new_resolver("if_recorded", _if_recorded, replace=True)


def compose(overrides: Sequence[str]) -> tuple[dict[str, Any], str]:
    """The resolved config, and the run's folder."""
    return _resolved(overrides, "run")


def compose_sweep(overrides: Sequence[str], swept: str) -> tuple[list[dict[str, Any]], str]:
    """A resolved config for each value of the override `swept`, and the sweep's folder."""
    count_jobs([swept])
    with explained([swept]):
        (word,) = OverridesParser.create().parse_overrides([swept])
        values = list(word.sweep_string_iterator()) if word.is_sweep_override() else [word.get_value_string()]
    composed = [_resolved([*overrides, f"{word.key_or_group}={value}"], "sweep") for value in values]
    return [config for config, _ in composed], composed[0][1]


def compose_launcher(overrides: Sequence[str]) -> dict[str, Any]:
    with explained(overrides), own_hydra():
        return cast(dict[str, Any], OmegaConf.to_container(_compose(overrides).hydra.launcher, resolve=True))


def as_stored(section: Any) -> dict[str, Any]:
    """Not interpolated. Hydra keeps folders there unescaped, and their names may hold a `${`."""
    return cast(dict[str, Any], OmegaConf.to_container(section))


def count_jobs(arguments: Sequence[str]) -> int:
    """How many a grid has, without making it. A `glob` counts as one."""
    sizes = []
    for word in arguments:
        if "=" in word and not word.startswith("-"):
            for inner in re.findall(r"(?:sort|shuffle)\(\s*(?:sweep=)?(range\([^()]*\))", word):  # these list it whole
                count_jobs([f"inner={inner}"])
            try:
                with explained([word]):
                    (parsed,) = OverridesParser.create().parse_overrides([word])
            except RecursionError:
                raise UserError(f"The value of {word.partition('=')[0]} is nested hundreds deep. Flatten it.") from None
            if parsed.is_discrete_sweep():
                with contextlib.suppress(HydraException):
                    sizes.append(len(list(islice(parsed.sweep_iterator(), MOST_JOBS + 1))))
    if (count := math.prod(sizes)) > MOST_JOBS:
        raise UserError(
            f"This sweep has more than {MOST_JOBS:,} jobs, which is the limit. Sweep fewer values, or split it."
        )
    return count


def is_swept(word: str) -> bool:
    with explained([word]):
        return OverridesParser.create().parse_overrides([as_typed(word)])[0].is_sweep_override()


def _resolved(overrides: Sequence[str], mode: str) -> tuple[dict[str, Any], str]:
    overrides = [as_typed(override) for override in overrides]
    with with_variants(overrides), explained(overrides), own_hydra():
        config = _compose(overrides)
        HydraConfig.instance().set_config(config)
        return resolve(config), config.hydra[mode].dir


def resolve(config: DictConfig) -> dict[str, Any]:
    """A job's config as plain values."""
    settings = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    return cast(dict[str, Any], OmegaConf.to_container(settings, resolve=True, throw_on_missing=True))


def values_of(overrides: Sequence[str]) -> dict[str, Any]:
    """By dotted keys, for `Settings.replace`. They are never interpolated."""
    with explained(overrides):
        words = OverridesParser.create().parse_overrides([as_typed(word) for word in overrides])
        for word in words:
            if word.is_sweep_override() or word.is_delete():
                raise UserError(f"{word.input_line} is not one value. Write KEY=VALUE, and a list as KEY=[1,2].")
        return {word.key_or_group: unescaped(word.value()) for word in words}


@contextlib.contextmanager
def with_variants(arguments: Sequence[str]) -> Iterator[None]:
    """Lets `algo=` and `model/backbone=` name what a plugin has registered, with no YAML file."""
    store = ConfigStore.instance()
    backbones = set(re.findall(r"[\w.-]+", text_of(arguments, "model/backbone") or "")) - set(options("model/backbone"))
    with patch.object(store, "repo", copy.deepcopy(store.repo)) if backbones else contextlib.nullcontext():
        for name in backbones:
            store.store(name, {"backbone": name}, "model/backbone", "model")
        with _with_algorithms(arguments):
            yield


def _with_algorithms(arguments: Sequence[str]) -> contextlib.AbstractContextManager[None]:
    if not (names := set(re.findall(r"[\w.-]+", text_of(arguments, "algo") or "")) - set(options("algo"))):
        return contextlib.nullcontext()
    if isinstance(plugins := values_of(matching(arguments, "plugins")).get("plugins"), list):
        import_plugins(map(str, plugins), Path.cwd())

    from fql_trainer.config.variants import PRESETS, inheriting  # late: it needs torch

    with explained(arguments), own_hydra(), hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
        loader, paths = GlobalHydra.instance().config_loader(), _search_path(arguments)
        files = {
            group: loader.get_group_options(group, config_name="config", overrides=paths)
            for group in ("algo", *PRESETS)
        }
    return inheriting(sorted(names - set(files["algo"])), files)


def _search_path(arguments: Sequence[str]) -> list[str]:
    """The override that adds the folders of the user's own YAML files, if there are any."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("-") else [word])]
    folders = [folder for flag, folder in pairwise(words) if flag in ("--config-dir", "-cd")]
    return matching(arguments, "hydra.searchpath") or [
        f"hydra.searchpath=['file://{Path(folder).resolve()}']" for folder in folders
    ]


@contextlib.contextmanager
def own_hydra() -> Iterator[None]:
    """Set Hydra's global state aside: the caller may be a Hydra application too."""
    outer, outer_config = GlobalHydra.instance().hydra, HydraConfig.instance().cfg
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra, HydraConfig.instance().cfg = outer, outer_config


@contextlib.contextmanager
def explained(overrides: Sequence[str]) -> Iterator[None]:
    """Turn Hydra's and OmegaConf's errors into messages with a remedy."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_explain(error, overrides)) from error


def _compose(overrides: Sequence[str]) -> DictConfig:
    with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
        return hydra.compose("config", list(overrides), return_hydra_config=True)


def _explain(error: Exception, overrides: Sequence[str]) -> str:
    text = str(error)
    for word in overrides:
        if _is_an_unquoted_expression(word):
            return (
                "An expression with brackets, commas or comparisons needs quotes for both the shell and Hydra. "
                f'Write "{_quoted(word)}"'
            )
    if isinstance(error, OverrideParseException):
        return (
            f"{error.override!r} cannot be read as a setting. Write KEY=VALUE with no spaces around the sign, "
            "a list as KEY=[1,2], and unusual text in quotes, as \"KEY='text'\"."
        )
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        choices = f"{did_you_mean(name, error.options)} The choices: {', '.join(error.options)}."
        plugin = " For one of your own, import its module first, or add plugins=[MODULE]." if group == "algo" else ""
        return f"There is no {group}={name}.{choices}{plugin}"
    if found := re.match(r"Ambiguous value for argument '(.*)'", text):
        return (
            f"{found[1]} has several values. A sweep needs -m on the command line, or fql_trainer.sweep in Python. "
            "A list is written [1,2]."
        )
    if found := re.match(r"Could not override '(.*?)'", text):
        key = found[1]
        if key.startswith("env.kwargs."):
            return f"{key} is a new entry, which needs a plus sign: +{key}=VALUE."
        return _no_such_key(key, overrides)
    if isinstance(error, InterpolationResolutionError | GrammarParseError):
        return f"The settings cannot be put together: {first_line(error)}. Where ${{ is part of a name, write \\${{."
    cause = f" ({first_line(error.__cause__)})" if error.__cause__ else ""
    return f"The settings cannot be put together: {first_line(error)}{cause}. `fql-trainer --help` shows the syntax."


def _quoted(word: str) -> str:
    """
    >>> _quoted("dataset.limits=[Room>=17,max(A,B)<3]")
    "dataset.limits=['Room>=17','max(A,B)<3']"
    """
    key, _, text = re.sub("['\"]", r'\\"', word).partition("=")
    if key_of(key) == "dataset.reward":
        return f"{key}='{text}'"
    limits = re.split(r",(?![^(]*\))", re.sub(r"^\[(.*)\]$", r"\1", text))
    return f"{key}=['" + "','".join(limits) + "']"


def _is_an_unquoted_expression(word: str) -> bool:
    if not matching([word], "dataset.reward", "dataset.limits"):
        return False
    try:
        OverridesParser.create().parse_overrides([word])
    except HydraException:
        return True
    return False


def _no_such_key(key: str, arguments: Sequence[str]) -> str:
    """Compares `key` with the keys of the chosen options. In a sweep, finds the algorithm without it."""
    chosen = {key_of(word): word.partition("=")[2] for word in arguments}
    base = _search_path(arguments)
    base += [f"{group}={chosen[group].split(',')[0]}" for group in ("env", "experiment", "mixer") if group in chosen]
    for algorithm in [[f"algo={name}"] for name in chosen["algo"].split(",")] if "algo" in chosen else [[]]:
        with own_hydra():
            try:
                config = _compose([*base, *algorithm])
            except HydraException:  # a sweep expression such as glob(*), or a second mistake
                config = _compose([])
        values = cast(dict[str, Any], OmegaConf.to_container(config))
        known = [name for name, _ in flatten(values) if not name.startswith("hydra.")]
        known += [group for group in config.hydra.runtime.choices if not group.startswith("tuned")]
        if key not in known:
            break
    if key.startswith("model.encoder"):
        return (
            f"{key} can be set only if the command names an encoder that has this key, even if that is the default. "
            f"Choose one with model/encoder={' or '.join(options('model/encoder'))}; `--cfg job` then lists its keys."
        )
    role = re.match(r"model[./](\w+)", key)
    if role and options(f"model/{role[1]}") and role[1] not in config.model:
        return f"algo={config.algo.name} has no {role[1]} network. Leave {key} out, or choose another algo."
    return unknown_key(key, [*known, *PATH_KEYS], config.algo.name)
