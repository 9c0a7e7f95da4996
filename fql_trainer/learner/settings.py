"""The keys under `trainer` that the learner reads."""

from typing import Literal

from fql_trainer.support.schema import Count, Settings, Whole

Switch = Literal["auto", True, False]


class LearnerSettings(Settings):
    steps: Whole
    online_steps: Whole = 0
    batch_size: Count
    compile: Switch
    cuda_graph: Switch
    streams: Switch
    precision: Literal["auto", "float32", "bfloat16"]
    debug: bool = False

    @property
    def last_step(self) -> int:
        return self.steps + self.online_steps
