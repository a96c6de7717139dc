"""The camera rig of the bird's-eye-view model."""

import numpy as np

from bench.suite.model import Array

CAMERAS = 6
MOUNT_HEIGHT = 1.5  # Metres.
FIELD_OF_VIEW = np.radians([70, 45])  # Across and down.


def projections(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Matrices from the vehicle's frame (x ahead, y left, z up) to (u, v, 1) * depth, with u and v in [-1, 1].

    The cameras face outwards at even angles, each a little off its nominal one.
    """
    batch, cameras = shape[:2]
    yaw = 2 * np.pi * np.arange(cameras) / cameras + rng.normal(0, 0.05, (batch, cameras))
    focal_u, focal_v = 1 / np.tan(FIELD_OF_VIEW / 2)
    matrices = np.zeros(shape, np.float32)
    matrices[..., 0, :2] = focal_u * np.stack([np.sin(yaw), -np.cos(yaw)], -1)
    matrices[..., 1, 2:] = focal_v * np.array([-1, MOUNT_HEIGHT])
    matrices[..., 2, :2] = np.stack([np.cos(yaw), np.sin(yaw)], -1)
    return matrices
