"""The keys under `dataset`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from fql_trainer.schema import Count, Positive, Settings, word_or_number


def _listed(value: Any) -> Any:
    return value if value is None or isinstance(value, list) else [value]


#: One number for every action column, or a list with one each.
Bound = Annotated[list[float] | None, BeforeValidator(_listed)]


class DatasetSettings(Settings):
    path: str | None
    id: str | None
    recorded: bool
    max_episode_steps: Count | None
    actions: Literal["auto", "continuous", "discrete"]
    num_actions: Count | None
    action_low: Bound
    action_high: Bound
    normalize: bool
    reward_scale: Annotated[
        Literal["return_range"] | Positive, word_or_number("dataset.reward_scale", "above 0, or return_range")
    ]
    reward_shift: float

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.path is not None and self.id is not None:
            raise ValueError(f"Both dataset.path ({self.path}) and dataset.id ({self.id}) are set. Keep one of them.")
        return self
