"""A frozen, pretrained image model from `transformers`. Only safetensors are loaded, and never a model's code."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fql_trainer.support.errors import UserError, first_line, missing_extra
from fql_trainer.support.schema import Count, Settings

#: The model types that are read. Those with stages can be cut off after any of them.
WITH_STAGES, WITH_PATCHES = ("resnet", "convnext", "convnextv2"), ("dinov2", "dinov2_with_registers", "vit")
#: Of ImageNet's pixels, for a model that does not give its own.
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
#: These keys of a config name stages, which a shortened model may not have.
NOT_READ = ("out_features", "out_indices", "stage_names")


class PretrainedSettings(Settings):
    """The keys under `model.encoder`, for a frozen backbone."""

    kind: Literal["pretrained"]
    name: str
    stages: Count
    grid: Annotated[int, Field(ge=1, le=32)]
    features: Annotated[int, Field(ge=1, le=2048)]


class Pretrained(nn.Module):
    """From frames [rows, height, width, channels] between 0 and 255, to a map of features in the same layout.

    Args:
        config: The model's `config.json`. Without `from_pretrained`, the weights are still to be loaded.
        grid: A model that reads patches gets frames that have at least this many along each side.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, config: Mapping[str, Any], grid: int, model: nn.Module | None = None) -> None:
        super().__init__()
        self.config, self.grid = _checked(config), grid
        if model is None:
            with torch.random.fork_rng(devices=[]), _transformers() as library:
                model = library.AutoModel.from_config(library.AutoConfig.for_model(**self.config), **_options(config))
        self.model = model.float().requires_grad_(False).eval()
        self.register_buffer("mean", torch.tensor(MEAN))
        self.register_buffer("std", torch.tensor(STD))

    @classmethod
    def from_pretrained(cls, settings: PretrainedSettings) -> Self:
        name = str(Path(settings.name).expanduser()) if settings.name.startswith("~") else settings.name
        try:
            with torch.random.fork_rng(devices=[]), _transformers() as library:
                config = _checked(json.loads(Path(library.utils.cached_file(name, "config.json")).read_bytes()))
                if config["model_type"] in WITH_STAGES:
                    config |= {key: config[key][: settings.stages] for key in ("depths", "hidden_sizes")}
                    config |= {"num_stages": len(config["depths"])} if "num_stages" in config else {}
                library.utils.cached_file(name, "model.safetensors")  # or the hub would be asked to convert a pickle
                model, report = library.AutoModel.from_pretrained(
                    name,
                    config=library.AutoConfig.for_model(**config),
                    use_safetensors=True,
                    use_kernels=False,  # by default it fetches compiled code from the hub
                    ignore_mismatched_sizes=True,  # of the norm after the last stage, which is not used
                    output_loading_info=True,
                    **_options(config),
                )
                backbone = cls(config, settings.grid, model)
                with contextlib.suppress(OSError, KeyError, TypeError):
                    scaling = json.loads(Path(library.utils.cached_file(name, "preprocessor_config.json")).read_bytes())
                    backbone.mean, backbone.std = (
                        torch.tensor(scaling[key]).float() for key in ("image_mean", "image_std")
                    )
        except UserError:
            raise
        except Exception as error:  # the hub, its client and the file formats each have errors of their own
            raise UserError(
                f"model.encoder.name={settings.name} cannot be loaded ({first_line(error)}). Give the name of a model "
                "on the Hugging Face hub, or a folder with its config.json and model.safetensors."
            ) from error
        unloaded = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
        if unloaded := sorted(key for key in unloaded if not key.startswith("layernorm.")):
            raise UserError(f"model.encoder.name={settings.name} has no weights for {unloaded[0]}. Download it again.")
        return backbone

    def forward(self, frames: Tensor) -> Tensor:
        if frames.shape[-1] not in (1, 3):
            raise UserError(
                f"A pretrained encoder takes colour or grey frames, and these have {frames.shape[-1]} channels. "
                "Use model/encoder=small."
            )
        pixels = ((frames / 255 - self.mean) / self.std).movedim(-1, 1)
        if self.config["model_type"] in WITH_STAGES:
            return self.model(pixels).last_hidden_state.movedim(1, -1)
        patch = self.config["patch_size"]
        rows, columns = (max(self.grid, round(side / patch)) for side in pixels.shape[-2:])
        pixels = F.interpolate(pixels, (rows * patch, columns * patch), mode="bilinear")
        resizing = {"interpolate_pos_encoding": True} if self.config["model_type"] == "vit" else {}
        tokens: Tensor = self.model(pixels, **resizing).last_hidden_state
        return tokens[:, -rows * columns :].unflatten(1, (rows, columns))


def _checked(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config comes from a file. Some of its keys could have `transformers` fetch and run code, and are dropped."""
    if config.get("model_type") not in WITH_STAGES + WITH_PATCHES:
        raise UserError(
            f"A model of type {config.get('model_type')} cannot serve as an encoder. Set model.encoder.name to one of "
            f"type {', '.join(WITH_STAGES + WITH_PATCHES)}, such as microsoft/resnet-50 or facebook/dinov2-small."
        )
    with _transformers() as library:
        known = (
            library.AutoConfig.for_model(config["model_type"]).to_dict().keys() - library.PreTrainedConfig().to_dict()
        )
    return {key: config[key] for key in config if key == "model_type" or (key in known and key not in NOT_READ)}


def _options(config: Mapping[str, Any]) -> dict[str, Any]:
    pooling = {"add_pooling_layer": False} if config["model_type"] == "vit" else {}
    return {"trust_remote_code": False, "attn_implementation": "eager", **pooling}


@contextlib.contextmanager
def _transformers() -> Iterator[Any]:
    """The library, without its bar for loading weights, and its report of those that a shortened model does not use."""
    if not find_spec("transformers"):
        raise missing_extra("model/encoder=pretrained", "pretrained")
    import transformers

    before = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    hook = transformers.logging.set_tqdm_hook(lambda bar, given, options: bar(*given, **options | {"disable": True}))
    try:
        yield transformers
    finally:
        transformers.logging.set_verbosity(before)
        transformers.logging.set_tqdm_hook(hook)
