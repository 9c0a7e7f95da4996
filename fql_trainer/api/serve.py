"""Answering a robot's requests for actions, in openpi's protocol."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from fql_trainer.api.arguments import Place, only_plugins, working
from fql_trainer.api.export import policy_to_deploy
from fql_trainer.policy.policy import Policy
from fql_trainer.support.device import pick_device
from fql_trainer.support.errors import missing_extra
from fql_trainer.support.schema import Positive, Settings

if TYPE_CHECKING:
    from fql_trainer.serving.server import Server


class _Options(Settings):
    port: Annotated[int, Field(ge=0, le=65_535)]
    max_megabytes: Positive


def serve(
    run: Place | Policy,
    overrides: Sequence[str] = (),
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key: str | None = None,
    max_megabytes: float = 32,
    device: str = "cpu",
) -> "Server":
    """Start a WebSocket server for a policy, and return it at once. Each connection has an episode of its own.

    Args:
        run: A `Run`, a run's folder, its policy file, one of its checkpoints, or a `Policy`.
        overrides: `plugins=[MODULE]`, if the run needs a plugin that is not imported yet.
        host: The address to listen on. Any that other machines can reach needs a key.
        port: With 0, a free one is chosen.
        api_key: What clients must send. By default, it is the variable `FQL_TRAINER_API_KEY`.
        max_megabytes: The size of the largest request.
        device: Where the policy runs.

    Example:
        >>> server = serve(run_folder, port=0)
        >>> server.close()
    """
    options = _Options.parse({"port": port, "max_megabytes": max_megabytes})
    if not (find_spec("websockets") and find_spec("msgpack")):
        raise missing_extra("serve", "serve")
    from fql_trainer.serving.server import Server

    with working():
        only_plugins(overrides)
        policy, verdict = policy_to_deploy(run)
    key = api_key or os.environ.get("FQL_TRAINER_API_KEY")
    return Server(policy.to(pick_device(device)), verdict, host, options.port, key, int(options.max_megabytes * 1e6))
