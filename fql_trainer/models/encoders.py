"""Image encoders. They stand in front of the networks, so that neither a network nor a loss knows of images."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fql_trainer.models.backbones import ACTIVATIONS, Dense, LayerNorm
from fql_trainer.preprocessing.parts import VECTOR, Parts
from fql_trainer.preprocessing.pretrained import PretrainedSettings
from fql_trainer.replay.shifts import Shift
from fql_trainer.specs import Image, ObservationSpec, Vector
from fql_trainer.support.errors import UserError
from fql_trainer.support.schema import Count, Fraction, Settings, Whole


class Conv(nn.Module):
    """A 3 × 3 convolution with a padding of 1. Its weights have the channels last, as the frames do."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        bound, self.stride = math.sqrt(6 / (9 * (inputs + outputs))), stride
        self.weight = nn.Parameter(torch.empty(outputs, 3, 3, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight.permute(0, 3, 1, 2), self.bias, self.stride, padding=1)


class CameraEncoder(nn.Module):
    """From one camera's frames [rows, channels, height, width], between 0 and 1, to [rows, features].

    Each stage halves the height and the width.

    Attributes:
        units: About how many numbers its layers give for one row.
    """

    def __init__(self, image: Image, settings: "EncoderSettings") -> None:
        super().__init__()
        height, width, depth = image.shape
        self.stages, self.units = nn.ModuleList(), 0
        for channels in settings.channels:
            self.stages.append(self.stage(depth, channels))
            height, width, depth = math.ceil(height / 2), math.ceil(width / 2), channels
            self.units += height * width * depth
        self.head = Dense(height * width * depth, settings.features, None, "xavier")

    def stage(self, inputs: int, outputs: int) -> nn.Module:
        raise NotImplementedError


class SmallEncoder(CameraEncoder):
    """Convolutions of stride 2, and then a linear layer, LayerNorm and tanh, as in DrQ-v2 (arXiv 2107.09645)."""

    def __init__(self, image: Image, settings: "EncoderSettings") -> None:
        super().__init__(image, settings)
        self.norm = LayerNorm(settings.features)

    def stage(self, inputs: int, outputs: int) -> nn.Module:
        return Conv(inputs, outputs, stride=2)

    def forward(self, frames: Tensor) -> Tensor:
        x = frames - 0.5
        for conv in self.stages:
            x = conv(x).relu()
        return self.norm(self.head(x.movedim(1, -1).flatten(1))).tanh()


class ImpalaEncoder(CameraEncoder):
    """The FQL authors' `impala_small`. A stage is a convolution, max-pooling and one residual block."""

    def __init__(self, image: Image, settings: "EncoderSettings") -> None:
        super().__init__(image, settings)
        self.units *= 4

    def stage(self, inputs: int, outputs: int) -> nn.Module:
        return nn.ModuleList([Conv(inputs, outputs), Conv(outputs, outputs), Conv(outputs, outputs)])

    def forward(self, frames: Tensor) -> Tensor:
        x = frames
        stages: Any = self.stages
        for conv, first, second in stages:
            # As in Flax, a side of even length is padded only at its end.
            x = F.max_pool2d(conv(x), 3, 2, padding=(x.shape[-2] % 2, x.shape[-1] % 2), ceil_mode=True)
            x = x + second(first(x.relu()).relu())
        return ACTIVATIONS["gelu"](self.head(x.relu().movedim(1, -1).flatten(1)))


class Encoder(nn.Module):
    """From an observation's `Parts` to one vector, in which each camera's features follow the other numbers."""

    def __init__(self, spec: ObservationSpec, settings: "EncoderSettings") -> None:
        super().__init__()
        self._images = spec.cameras
        self.cameras = nn.ModuleList(settings.encoder(image, settings) for image in spec.images)

    def takes(self, value: Mapping[str, Any]) -> bool:
        return all(key in value for key in self._images)

    def forward(self, observation: Parts) -> Tensor:
        joined = [observation[VECTOR]] if VECTOR in observation else []
        for camera, (key, image) in zip(self.cameras, self._images.items(), strict=True):
            pixels, rows = observation[key], observation[key].shape[:-1]
            if rows and pixels.stride(-2) == 0:  # one observation, repeated for several candidates
                pixels = pixels[..., :1, :]
            features = camera((pixels.reshape(-1, *image.shape) / 255).movedim(-1, 1))
            joined.append(features.reshape(*pixels.shape[:-1], -1).expand(*rows, -1))
        return torch.cat(joined, -1)


class WithEncoder(nn.Module):
    """A network behind an image encoder. Any of the network's methods may be given an observation's `Parts`."""

    encoder: Encoder

    def __init__(self, network: nn.Module, encoder: Encoder, trains_it: bool) -> None:
        super().__init__()
        self.network, self._trains_it = network, trains_it
        if trains_it:
            self.encoder = encoder
        else:
            self.__dict__["encoder"] = encoder  # not a child, so that its weights have one owner

    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self._call(self.network, *inputs, **named)

    def __getattr__(self, name: str) -> Any:
        with contextlib.suppress(AttributeError):
            return super().__getattr__(name)
        if name.startswith("_"):  # copying asks for such names before there is a network
            raise AttributeError(name)
        value = getattr(super().__getattr__("network"), name)
        return functools.partial(self._call, value) if inspect.ismethod(value) else value

    def _call(self, method: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
        return method(*map(self._encoded, inputs), **{name: self._encoded(value) for name, value in named.items()})

    def _encoded(self, value: Any) -> Any:
        if not (isinstance(value, Mapping) and self.encoder.takes(value)):
            return value
        return self.encoder(value) if self._trains_it else self.encoder(value).detach()


class EncoderSettings(Settings):
    """The keys under `model.encoder`, for an encoder that is trained.

    Their defaults stand here too, because data with cameras gets an encoder also where the config lists no keys.
    """

    encoder: ClassVar[type[CameraEncoder]]
    #: Whether there is one for all networks.
    shared: ClassVar[bool]

    channels: Annotated[list[Count], Field(min_length=1)] = [16, 32, 32]
    features: Count
    shift: Whole
    shift_probability: Fraction

    @property
    def augmentation(self) -> Shift | None:
        return Shift(self.shift, self.shift_probability) if self.shift and self.shift_probability else None

    def output(self, spec: ObservationSpec) -> ObservationSpec:
        features = (Vector(self.features, image.name) for image in spec.images)
        return ObservationSpec((*spec.parts, *features), spec.prefix)

    def in_front_of(self, networks: nn.ModuleDict, spec: ObservationSpec, owner: str) -> nn.ModuleDict:
        """If they share one encoder, only the `owner` trains it."""
        common = Encoder(spec, self) if self.shared else None
        return nn.ModuleDict(
            {
                role: WithEncoder(network, common or Encoder(spec, self), trains_it=not self.shared or role == owner)
                for role, network in networks.items()
            }
        )


class Small(EncoderSettings):
    encoder: ClassVar = SmallEncoder
    shared: ClassVar = True

    kind: Literal["small"] = "small"
    features: Count = 50
    shift: Whole = 0
    shift_probability: Fraction = 1.0


class Impala(EncoderSettings):
    encoder: ClassVar = ImpalaEncoder
    shared: ClassVar = False

    kind: Literal["impala"]
    features: Count = 512
    shift: Whole = 3
    shift_probability: Fraction = 0.5


AnyEncoder = EncoderSettings | PretrainedSettings
KINDS: dict[str, type[AnyEncoder]] = {"small": Small, "impala": Impala, "pretrained": PretrainedSettings}


def parse_encoder(values: Any) -> AnyEncoder:
    if values is None:
        return Small()
    if not isinstance(values, Mapping) or str(values.get("kind")) not in KINDS:
        raise UserError(f"That is no image encoder. Choose model/encoder={' or '.join(KINDS)}.")
    return KINDS[values["kind"]].parse(values, "model.encoder")
