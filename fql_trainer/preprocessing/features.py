"""A frozen encoder, which turns each frame into a short vector: once for the data, and whenever a policy acts."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from fql_trainer.data.cameras import Camera
from fql_trainer.data.column import spans
from fql_trainer.data.pixels import averaged
from fql_trainer.data.store import key_of, stored
from fql_trainer.preprocessing.pretrained import Pretrained

#: The principal components are fitted to at most this many frames.
FITTED_FRAMES = 4096
#: A component that varies less than this share of the first is not blown up to the same size.
FAINTEST = 1e-3
#: The grid and the number of features for an encoder without a backbone.
THUMBNAIL = 16, 64


class Features(nn.Module):
    """The leading principal components of a coarse grid, each with a variance of 1. A grid keeps where things are.

    The grid holds a backbone's features, or without one the frame's own colours.

    Args:
        backbone: It serves all cameras.
        grid: The number of cells along each side.
        projections: For each camera, [inputs + 1, features]. The last row is added to the product.
    """

    def __init__(self, backbone: Pretrained | None, grid: int, projections: Sequence[Tensor] = ()) -> None:
        super().__init__()
        self.backbone, self.grid = backbone, grid
        self.projections = nn.ParameterList(nn.Parameter(matrix, requires_grad=False) for matrix in projections)

    @classmethod
    def fitted(
        cls, cameras: Sequence[Camera], backbone: Pretrained | None, grid: int, count: int, device: torch.device
    ) -> Self:
        encoder = cls(backbone, grid).to(device)
        projections = []
        for camera in cameras:
            shape = (encoder._cells(torch.zeros(1, *camera.frames.shape[1:], device=device)).shape[-1] + 1, count)
            fit = functools.partial(encoder._principal_components, camera, count, device)
            projections.append(torch.tensor(encoder._kept(camera, shape, fit, "Fitting the features of")))
        return cls(backbone, grid, projections).cpu()

    def forward(self, frames: Tensor, camera: int) -> Tensor:
        """From [..., height, width, channels], between 0 and 255."""
        projection = self.projections[camera]
        features = self._cells(frames.reshape(-1, *frames.shape[-3:])) @ projection[:-1] + projection[-1]
        return features.reshape(*frames.shape[:-3], -1)

    def of_all(self, camera: Camera, number: int) -> np.ndarray:
        """The features of each of that camera's frames. It is the camera of that `number`."""
        projection = self.projections[number]

        def parts() -> Iterator[np.ndarray]:
            return (self(part, number).cpu().numpy() for part in _parts(camera.frames, projection.device))

        return self._kept(camera, (len(camera.frames), projection.shape[-1]), parts, "Encoding")

    def _cells(self, frames: Tensor) -> Tensor:
        cells = frames / 255 if self.backbone is None else self.backbone(frames)
        for axis in (1, 2):
            if cells.shape[axis] > self.grid:
                cells = averaged(cells, axis, self.grid)
        return cells.flatten(1)

    def _principal_components(self, camera: Camera, count: int, device: torch.device) -> list[np.ndarray]:
        chosen = np.sort(np.random.default_rng(0).permutation(len(camera.frames))[:FITTED_FRAMES])
        cells = torch.cat([self._cells(part).cpu() for part in _parts(camera.frames[chosen], device)])
        mean = cells.mean(0)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            _, lengths, directions = torch.svd_lowrank(cells - mean, min(2 * count, *cells.shape), niter=4)
        deviations = (lengths / len(cells) ** 0.5).clamp(
            min=max(FAINTEST * float(lengths[0]) / len(cells) ** 0.5, 1e-4)
        )
        projection = nn.functional.pad(directions / deviations, (0, count))[:, :count]
        return [torch.cat([projection, -mean[None] @ projection]).numpy()]

    def _kept(
        self, camera: Camera, shape: tuple[int, int], make: Callable[[], Iterable[np.ndarray]], task: str
    ) -> np.ndarray:
        """Only a backbone's work is worth caching."""
        weights = (weight.cpu().contiguous().numpy().tobytes() for weight in self.state_dict().values())
        key = key_of(weights, camera.key, self.backbone and self.backbone.config, self.grid, shape, task)
        folder = camera.cache if self.backbone else None
        return stored(folder, key, shape, np.float32, make, f"{task} {camera.spec.name or 'the frames'}")


def _parts(frames: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    return (torch.tensor(frames[span], device=device).float() for span in spans(len(frames), frames[0].size))
