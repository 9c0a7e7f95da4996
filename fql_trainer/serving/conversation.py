"""What one client is told, and how its requests become a policy's inputs."""

import json
import time
from typing import Any

import numpy as np
import torch

from fql_trainer.policy.metadata import metadata
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.user_session import UserSession
from fql_trainer.preprocessing.inputs import checked
from fql_trainer.support.errors import UserError

#: The key for the whole vector.
WHOLE = "observation"


def greeting(policy: Policy, verdict: str | None) -> dict[str, Any]:
    """An export's metadata, without the sentences about its graph."""
    entries = metadata(policy.spec, flags=False, applied=False, verdict=verdict, fallback=False)
    entries.pop("usage")
    return {key: json.loads(text) for key, text in entries.items()} | {"action_horizon": policy.steps_ahead}


class Conversation:
    """One system, in an episode of its own. The policy is shared, and only read."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._session = policy, UserSession(policy)

    @torch.no_grad()
    def answer(self, request: dict[Any, Any]) -> dict[str, Any]:
        policy, started = self._policy, time.perf_counter()
        if request.get("reset"):
            self._session = UserSession(policy)
            if len(request) == 1:
                return {"reset": True}
        if not isinstance(seed := request.get("seed"), int | None) or (seed or 0) < 0:
            raise UserError("seed must be a whole number from 0. Leave it out for fresh noise.")
        task = request.get("task") or request.get("prompt") or None if policy.spec.tasks else None
        observation, actions = self._session.act_chunk(
            self._observed(request), seed=seed, mask=request.get("action_mask"), task=task
        )
        if observation.shape[:-1] != policy.spec.team:
            raise UserError("The request holds a batch. Send one observation, and open a connection for each system.")
        if not actions.isfinite().all():
            raise UserError("The observation is so large that the policy has no finite action. Check its units.")
        reply: dict[str, Any] = {"actions": actions.movedim(-2, 0).cpu().numpy()}
        if policy.scaling.coverage is not None:
            first = actions[0, 0] if policy.spec.action.discrete else actions[0]
            reply["unfamiliar"] = bool(policy.unfamiliar(observation, first, self._session.state))
        return reply | {"server_timing": {"infer_ms": 1_000 * (time.perf_counter() - started)}}

    def _observed(self, request: dict[Any, Any]) -> Any:
        """As `Policy.act` takes it."""
        spec = self._policy.spec.observation
        if WHOLE not in request and not spec.names:
            raise UserError(f"This policy's data had no names. Send all of an observation under the key {WHOLE}.")
        if WHOLE not in request or WHOLE in spec.names:
            return request
        if isinstance(whole := request[WHOLE], dict) or not (spec.images and spec.names):
            return whole
        tasks = self._policy.spec.tasks
        keys = {key: width for key, width in spec.keys.items() if not (tasks and key == tasks.column)}
        vector = checked(whole, "observations", (sum(keys.values()),), spec.holds).numpy()
        return request | dict(zip(keys, np.split(vector, np.cumsum([*keys.values()])[:-1], -1), strict=False))
