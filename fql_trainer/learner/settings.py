"""The keys under `trainer` that the learner reads."""

from typing import Literal

from fql_trainer.schema import Count, Settings

Switch = Literal["auto", True, False]


class LearnerSettings(Settings):
    steps: Count
    batch_size: Count
    compile: Switch
    cuda_graph: Switch
    streams: bool
    precision: Literal["auto", "float32", "bfloat16"]
