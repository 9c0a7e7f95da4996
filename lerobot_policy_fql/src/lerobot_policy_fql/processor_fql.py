"""The policy scales its own inputs and outputs, so its pipelines leave out LeRobot's normalisation."""

from typing import Any

from lerobot.processor import AddBatchDimensionProcessorStep, DeviceProcessorStep, RenameObservationsProcessorStep
from lerobot.processor.factory import make_policy_processor_pipelines

from lerobot_policy_fql.configuration_fql import FQLConfig


def make_fql_pre_post_processors(config: FQLConfig, dataset_stats: Any = None) -> Any:
    before = [RenameObservationsProcessorStep(), AddBatchDimensionProcessorStep(), DeviceProcessorStep(config.device)]
    return make_policy_processor_pipelines(before, [DeviceProcessorStep("cpu")])
