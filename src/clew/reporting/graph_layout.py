"""Lay out a graph in the plane by stress majorization (Gansner, Koren and North, 2004).

It minimizes the sum over vertex pairs of (|x_i − x_j| − d_ij)² / d_ij², where d is the distance in the
undirected graph. The initial layout comes from classical multidimensional scaling (MDS).
"""

from dataclasses import dataclass
from typing import Final

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path

from clew.array_types import FloatArray

_MIN_DISTANCE: Final = 1e-9  # Avoids division by zero.


@dataclass(frozen=True)
class StressLayoutConfig:
    # More iterations lower the stress. Each takes time quadratic in the vertex count.
    iteration_count: int = 300
    # In edge lengths. Noise separates the vertices that MDS puts at one point, but distorts its layout.
    initial_noise: float = 0.1


_CONFIG: Final = StressLayoutConfig()


def compute_stress_layout(adjacency: csr_array, config: StressLayoutConfig = _CONFIG) -> FloatArray:
    """Return positions of shape (vertex_count, 2), in which an edge has a length of about 1."""
    distances = shortest_path(adjacency, directed=False, unweighted=True)
    # A finite distance between components keeps them apart, but close enough to share a picture.
    distances[np.isinf(distances)] = distances[np.isfinite(distances)].max() / 2 + 1
    vertex_count = len(distances)
    positions = np.random.default_rng(0).normal(0, config.initial_noise, (vertex_count, 2))
    positions[:, :vertex_count] += _compute_classical_mds(distances)  # A single vertex has one coordinate.

    weights = np.divide(1, distances**2, out=np.zeros_like(distances), where=distances > 0)
    inverse_laplacian = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights)
    for _ in range(config.iteration_count):
        layout_distances = np.linalg.norm(positions[:, None] - positions, axis=2)
        ratios = weights * distances / np.maximum(layout_distances, _MIN_DISTANCE)
        # The Guttman transform, which minimizes a quadratic upper bound on the stress.
        positions = inverse_laplacian @ (ratios.sum(axis=1, keepdims=True) * positions - ratios @ positions)
    return positions


def _compute_classical_mds(distances: FloatArray) -> FloatArray:
    """Return coordinates along the two eigenvectors with the largest eigenvalues."""
    centering = np.eye(len(distances)) - 1 / len(distances)
    gram_matrix = -(centering @ distances**2 @ centering) / 2
    eigenvalues, eigenvectors = np.linalg.eigh(gram_matrix)  # In ascending order.
    coordinates: FloatArray = eigenvectors * np.sqrt(abs(eigenvalues))
    return coordinates[:, ::-1][:, :2]
