"""Where `tune` and `resume` train: on this machine, or on the cluster that `hydra/launcher=slurm` describes."""

import contextlib
import logging
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from fql_trainer.config.compose import compose_launcher, values_of
from fql_trainer.config.overrides import LAUNCHER_KEYS, matching
from fql_trainer.support.errors import UserError
from fql_trainer.support.schema import with_values
from fql_trainer.sweeps.cluster import Cluster
from fql_trainer.sweeps.listing import read_notes

log = logging.getLogger(__name__)

#: The keys that only ask for resources. The others can name commands, and a stored file never decides what runs.
RESOURCES = re.compile(
    r"(slurm_|local_)?(cluster|name|job_name|comment|timeout_min|time|max_num_timeout|signal_delay_s|partition|account"
    r"|qos|constraint|exclude|exclusive|nodelist|gres|nodes|array_parallelism|mem(_gb)?|(mem|n?tasks|[cg]pus)_per_\w+)"
)
HERE = "hydra/launcher=stack"


def chosen_cluster(words: Sequence[str]) -> Cluster | None:
    return _cluster(compose_launcher(matching(words, *LAUNCHER_KEYS)))


def stacking_always(words: Sequence[str]) -> list[str]:
    """For `sweep`, which must learn where its runs are. It refuses the launchers that would not say."""
    chosen_cluster(words)
    return [HERE if word == "hydra/launcher=basic" else word for word in words]


def cluster_to_resume_on(folders: Sequence[Path], words: Sequence[str]) -> Cluster | None:
    """The cluster on which the sweep last ran, unless `words` name another launcher. It looks in `folders`."""
    words = matching(words, *LAUNCHER_KEYS)
    stored = next((launcher for launcher in map(_stored, folders) if launcher is not None), {})
    if matching(words, "hydra/launcher") or not stored:
        return chosen_cluster(words)
    if stored.get("cluster") != "local" and not words and not (shutil.which("sbatch") or shutil.which("srun")):
        log.warning("This sweep was launched on a cluster, but there is no Slurm here. It goes on on this machine.")
        return None
    given = with_values({}, values_of(words)).get("hydra", {}).get("launcher", {})
    cluster = _cluster(stored | given)
    if cluster:
        for key, value in cluster.settings.items():
            harmless = RESOURCES.fullmatch(key) and str(value).isprintable()
            if value is not None and key not in given and not harmless:
                raise UserError(
                    f"The sweep was launched with hydra.launcher.{key}, which can run commands and so is not taken "
                    f"from a file. Give it again as +hydra.launcher.{key}=VALUE, or add {HERE} to train on this "
                    "machine."
                )
    return cluster


def _stored(folder: Path) -> dict[str, Any] | None:
    """A sweep of an earlier release, or under one of Hydra's launchers, has its launcher only in Hydra's record."""
    if "launcher" in (notes := read_notes(folder)):
        return dict(notes["launcher"] or {})
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError, yaml.YAMLError):
        launcher = dict(yaml.safe_load((folder / "multirun.yaml").read_bytes())["hydra"]["launcher"])
        return launcher if "cluster" in launcher or launcher["_target_"].endswith("SlurmLauncher") else {}
    return None


def _cluster(launcher: dict[str, Any]) -> Cluster | None:
    if not (target := launcher.get("_target_", "StackLauncher")).endswith(("StackLauncher", "BasicLauncher")):
        raise UserError(
            f"This command cannot launch through {target.rpartition('.')[2]}. Add hydra/launcher=slurm for a cluster, "
            f"or {HERE} to train on this machine."
        )
    settings = {key: value for key, value in launcher.items() if key not in ("_target_", "_convert_")}
    return Cluster(settings) if settings.get("cluster") else None
