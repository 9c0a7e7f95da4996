"""How far a step lies from what the data covers."""

import warnings
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

#: The share of held-out steps that count as familiar.
FAMILIAR = 0.995
FEWEST_ROWS, MOST_CLUSTERS, ROWS_FOR_A_DIMENSION = 20, 32, 10
#: Wider steps are projected at random onto this many dimensions.
WIDEST = 48
#: In the data's standard deviations. No cluster is thinner than this, so rounding never makes a step unfamiliar.
THINNEST = 0.05
#: Held-out steps that lie this many times further out than the others hold a rare regime, which no cluster has seen.
STRANGE = 2
#: So that their distances from every cluster fit in the cache.
ROWS_AT_ONCE = 256


class Coverage(nn.Module):
    """The logged steps as clusters. A step's distance is the least of its Mahalanobis distances from them.

    A step is an observation and an action, joined. Distances are scaled so that a step beyond 1 is unfamiliar.

    Example:
        >>> ring = torch.linspace(0, 200, 2000)[:, None] + torch.tensor([0, torch.pi / 2])
        >>> coverage = Coverage.fitted(ring.sin(), held_out=torch.arange(2000) >= 1600)
        >>> (coverage(torch.tensor([[0.6, 0.8], [0.0, 0.0], [2.0, 0.0]])) > 1).tolist()
        [False, True, True]
    """

    mean: Tensor
    projection: Tensor
    #: [width, clusters × width] and [clusters, width]: a step in each cluster's own standard units.
    whitening: Tensor
    centres: Tensor

    def __init__(self, mean: Tensor, projection: Tensor, whitening: Tensor, centres: Tensor) -> None:
        super().__init__()
        for name, value in {"mean": mean, "projection": projection, "whitening": whitening, "centres": centres}.items():
            self.register_buffer(name, value.float().contiguous())

    def forward(self, steps: Tensor) -> Tensor:
        whitened = (((steps - self.mean) @ self.projection) @ self.whitening).unflatten(-1, self.centres.shape)
        return (whitened - self.centres).square().sum(-1).amin(-1).sqrt()

    @classmethod
    def fitted(cls, steps: Tensor, held_out: Tensor) -> Self:
        """The clusters come from the steps that are not `held_out`, and the scale of the distance from the others."""
        from scipy.cluster.vq import kmeans2  # late: it takes half a second, and only a fit needs it

        mean, deviation, rng = steps.double().mean(0), steps.double().std(0), np.random.default_rng(0)
        projection = _projection(steps.shape[1], rng) / torch.where(deviation > 1e-6, deviation, 1)[:, None]
        points = (steps[~held_out] - mean) @ projection
        count = int(np.clip(len(points) // (ROWS_FOR_A_DIMENSION * points.shape[1]), 1, MOST_CLUSTERS))
        with warnings.catch_warnings(action="ignore"):  # of clusters that end up empty
            labels = torch.from_numpy(kmeans2(points.numpy(), count, minit="points", rng=rng)[1])
        clusters = [points[labels == label] for label in labels.unique()]
        whitening = torch.stack([_whitening(cluster) for cluster in clusters])
        centres = torch.stack([cluster.mean(0) @ matrix for cluster, matrix in zip(clusters, whitening, strict=True)])
        whitening = whitening.transpose(0, 1).flatten(1)
        unscaled, scattered = cls(mean, projection, whitening, centres), torch.arange(len(steps)) % 5 == 4
        distances = torch.cat([unscaled(part) for part in steps.split(ROWS_AT_ONCE)])
        usual = distances[held_out].quantile(FAMILIAR)
        if usual > STRANGE * distances[~held_out].quantile(FAMILIAR) and not held_out.equal(scattered):
            return cls.fitted(steps, scattered)
        limit = max(1.001 * float(usual), 1.0)  # the margin is for data whose steps repeat exactly
        return cls(mean, projection, whitening / limit, centres / limit)


def _projection(width: int, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(np.eye(width) if width <= WIDEST else rng.normal(0, width**-0.5, (width, WIDEST)))


def _whitening(points: Tensor) -> Tensor:
    centred = points - points.mean(0)
    covariance = centred.T @ centred / len(points) + THINNEST**2 * torch.eye(points.shape[1])
    return torch.linalg.inv(torch.linalg.cholesky(covariance)).T
