"""A Minari dataset's folder, in its HDF5, Arrow or Parquet format.

Minari's own loader may import and call the entry point that `metadata.json` names, and fails on
unusual `infos`. So this reads the few arrays that training needs, and treats the metadata as data.
"""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
from minari.serialization import deserialize_space

from fql_trainer.data.column import Column, column
from fql_trainer.data.extras import named_in
from fql_trainer.data.formats.arrays import hdf5_attributes, hdf5_columns, refuse_table_keys
from fql_trainer.data.formats.pictures import picture_column
from fql_trainer.data.intake import from_episodes
from fql_trainer.data.rows import Rows
from fql_trainer.data.settings import DatasetSettings
from fql_trainer.envs import parts
from fql_trainer.envs.settings import OWN_METADATA, RECORDED_BY_US, SimulatorSpec
from fql_trainer.specs import ActionSpec
from fql_trainer.specs.observations import is_image
from fql_trainer.support.errors import UserError
from fql_trainer.support.keys import natural

NEEDED = ("observations", "actions", "rewards", "terminations", "truncations")
#: Read from `infos` where they have a row for each observation.
INFOS = ("action_mask", "state")
#: A preset's own caveat takes its place.
NOT_D4RLS = (
    "The score cannot be compared with D4RL's tables, because the reference returns and the rules that end an episode "
    "are Minari's. Presets such as env=door and env=antmaze_umaze use D4RL's."
)


def _data_folder(path: Path) -> Path | None:
    """From the dataset's folder, its `data` folder or the file in that."""
    candidates = [path.parent] if path.name == "main_data.hdf5" else [path / "data", path]
    return next((folder for folder in candidates if _is_minaris(folder)), None)


def _is_minaris(folder: Path) -> bool:
    """A folder of tables may have a metadata.json too."""
    file = folder / "metadata.json"
    return file.is_file() and ((folder / "main_data.hdf5").exists() or b'"minari_version"' in file.read_bytes())


def claims(path: Path) -> bool:
    return _data_folder(path) is not None


def read(path: Path, settings: DatasetSettings) -> Rows:
    folder = _data_folder(path)
    assert folder is not None
    metadata = json.loads((folder / "metadata.json").read_bytes())
    if not isinstance(metadata, dict):
        raise UserError("Its metadata.json is not a JSON object. Copy or download the dataset again.")
    refuse_table_keys(settings)
    observed, acted = (_space(metadata.get(f"{field}_space")) for field in ("observation", "action"))
    infos = bool(settings.reward or named_in(settings))
    if metadata.get("data_format", "hdf5") == "hdf5":
        with h5py.File(folder / "main_data.hdf5") as file:
            episodes = [_hdf5_episode(file[name], name, infos, observed) for name in sorted(file, key=natural)]
            rows = from_episodes(episodes, _with_second_axis(settings, acted, episodes))
    else:
        names = sorted((child.name for child in folder.iterdir() if child.name.isdecimal()), key=natural)
        if len(names) < metadata.get("total_episodes", 0):
            raise UserError(f"It has {len(names):,} of its {metadata['total_episodes']:,} episodes. Copy it again.")
        episodes = [_arrow_episode(folder / name, metadata, infos) for name in names]
        rows = from_episodes(episodes, _with_second_axis(settings, acted, episodes))
    rows = _with_simulator(_with_spaces(rows, observed, acted, settings), metadata)
    return rows.with_declared(recorded_by_us=str(metadata.get("description")).startswith(RECORDED_BY_US))


def _with_second_axis(
    settings: DatasetSettings, acted: gym.Space | None, episodes: list[dict[str, Column]]
) -> DatasetSettings:
    """One flat Box of actions with one reward means one agent, even if the observation has a row for each action."""
    single = (
        isinstance(acted, gym.spaces.Box)
        and len(acted.shape) == 1
        and episodes
        and len(episodes[0]["rewards"].shape) == 1
    )
    automatic = settings.second_axis == "auto"
    return settings.model_copy(update={"second_axis": "features"}) if single and automatic else settings


def _hdf5_episode(group: h5py.Group, label: str, all_infos: bool, observed: gym.Space | None) -> dict[str, Column]:
    found: dict[str, Column] = {}
    for name in NEEDED:
        member = group[name]
        if isinstance(member, h5py.Group):
            found |= hdf5_columns(member, f"{name}/", f"{label}/")
        else:
            found[name] = column(f"{label}/{name}", member)
    spaces = (
        {f"observations/{key}".removesuffix("/"): leaf for key, leaf in parts.leaves(observed).items()}
        if observed is not None
        else {}
    )
    for name, source in found.items():
        space = spaces.get(name.replace("/_index_", "/"))
        if space is not None and is_image(space.shape or (), space.dtype) and 0 < len(source.shape) < 3:  # JPEGs
            found[name] = _pictures(source.name, group[name], bytes)
    observations, infos = next(iter(found.values())), group.get("infos")
    if isinstance(infos, h5py.Group):
        for name in INFOS:
            info = infos.get(name)
            if isinstance(info, h5py.Dataset) and (info.shape or ())[:1] == observations.shape[:1]:
                found[name] = column(f"{label}/infos/{name}", info)
    if all_infos:
        found |= hdf5_attributes(group, label=f"{label}/")
        found |= hdf5_columns(infos, "infos/", f"{label}/") if isinstance(infos, h5py.Group) else {}
    return {name.replace("/_index_", "/"): source for name, source in found.items()}  # a Tuple's parts


def _pictures(name: str, cells: Any, content: Callable[[Any], bytes]) -> Column:
    return picture_column(name, len(cells), lambda: map(content, cells[:]))


def _arrow_episode(folder: Path, metadata: dict[str, Any], infos: bool) -> dict[str, Column]:
    """Its last row holds the final observation, and zeros for the rest."""
    import pyarrow as pa
    import pyarrow.dataset

    from fql_trainer.data.tables.sheets import leaves

    files = [str(file) for file in sorted(folder.glob("part-*"), key=lambda file: natural(file.name))]
    if not files:
        raise UserError(f"The folder of episode {folder.name} is empty. Copy the dataset again.")
    stored = pyarrow.dataset.dataset(files, format=metadata["data_format"])
    table = stored.to_table([*NEEDED, *(["infos"] if infos and "infos" in stored.schema.names else [])])
    found = {}
    for name, cells in leaves(table).items():
        field, *keys = name.split(".")
        path = "/".join([field, *keys])
        if pa.types.is_binary(cells.type):
            if field == "observations":
                found[path] = _pictures(f"{folder.name}/{path}", cells, lambda cell: cell.as_py() or b"")
            continue
        if pa.types.is_fixed_size_list(cells.type) or pa.types.is_list(cells.type):
            values = cells.flatten().to_numpy(zero_copy_only=False).reshape(len(cells), *_shape(metadata, field, keys))
        else:
            values = cells.to_numpy(zero_copy_only=False)
        found[path] = column(f"{folder.name}/{path}", values if field in ("observations", "infos") else values[:-1])
    return found


def _shape(metadata: dict[str, Any], field: str, keys: list[str]) -> list[int]:
    space = json.loads(metadata.get(f"{field.removesuffix('s')}_space") or "{}")
    if space:
        for key in keys:
            space = space["subspaces"][int(key) if space["type"] == "Tuple" else key]
    return space.get("shape") or [-1]


def _space(text: str | None) -> gym.Space | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # about the precision of bounds
            return deserialize_space(text) if text else None
    except (NotImplementedError, AssertionError, TypeError):  # a kind that Minari no longer knows
        return None


def _with_spaces(rows: Rows, observed: gym.Space | None, acted: gym.Space | None, settings: DatasetSettings) -> Rows:
    """The declared spaces count, as far as `dataset.columns` has not put other arrays in their place."""
    width = rows.actions.shape[-1]
    if len(rows.declared.action_keys) > 1 and settings.columns.action:  # they may be fewer, or in another order
        acted = None
    if isinstance(acted, gym.spaces.Box):
        low, high = acted.low.reshape(-1, width).min(0), acted.high.reshape(-1, width).max(0)  # over a team's agents
        rows = rows.with_declared(discrete=False, actions=ActionSpec.continuous(low, high))
    elif isinstance(acted, gym.spaces.MultiDiscrete) and width == 1:
        choice = ActionSpec.choice(int(acted.nvec.max()), start=int(acted.start.min()))
        rows = rows.with_declared(discrete=True, actions=choice)
    elif isinstance(acted, gym.spaces.Discrete) or (acted is not None and rows.agents == 1):
        rows = rows.with_declared(discrete=isinstance(acted, gym.spaces.Discrete), actions=parts.action_spec(acted))
    inner, keys = parts.leaves(observed) if observed is not None else {}, list(rows.declared.observation_keys) or [""]
    if rows.agents == 1 and inner.keys() >= set(keys):
        spaces = [inner[key] for key in keys]
        if sum(map(parts.width, spaces)) == rows.observations.shape[-1]:
            return rows.with_declared(observation_parts=parts.observation_parts(spaces))
    return rows


def _with_simulator(rows: Rows, metadata: dict[str, Any]) -> Rows:
    spec = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}")
    if not spec:
        return rows
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    scored = low is not None and high is not None and low < high
    kwargs = {name: value for name, value in (spec.get("kwargs") or {}).items() if name != "render_mode"}
    recorded_with = json.loads(metadata.get("env_spec") or "{}").get("kwargs") or {}
    if turned := _turned_to_match(kwargs.get("maze_map"), recorded_with.get("maze_map")):
        kwargs["maze_map"] = turned
        rows = rows.with_notes(
            "The dataset's evaluation maze is a mirror image of the recorded one, and is turned to match."
        )
    simulator = SimulatorSpec(
        id=spec["id"],
        kwargs=kwargs,
        max_episode_steps=spec.get("max_episode_steps"),
        min_return=low if scored else None,
        max_return=high if scored else None,
        **{name: metadata[key] for name, key in OWN_METADATA.items() if key in metadata},
    )
    if str(metadata.get("dataset_id")).startswith("D4RL/"):
        simulator = simulator.with_caveat(NOT_D4RLS)
    wrappers = [w["name"] for w in spec.get("additional_wrappers") or () if not w["name"].startswith("Record")]
    return rows.with_declared(simulator=simulator, wrappers=wrappers)


def _turned_to_match(named: list[list[Any]] | None, recorded: list[list[Any]] | None) -> list[list[Any]] | None:
    """Minari's U-mazes for the ant name an evaluation map that opens to the other side (its issue 304)."""
    if not recorded or not named:
        return None
    turned = [row[::-1] for row in named[::-1]]  # this keeps the start and the goal where the data has them
    return turned if _walls(named) != _walls(recorded) == _walls(turned) else None


def _walls(maze: list[list[Any]]) -> list[list[bool]]:
    return [[cell == 1 for cell in row] for row in maze]
