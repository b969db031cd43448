"""Drawing a shape towards the edges near it, as far as its smoothness and the clicks allow."""

import numpy as np
from scipy import linalg, ndimage

from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume, nearest_on
from guidedmorph.outlining.shape import CLICK_SD_MM, Bumps, Shape, even_directions

_RAYS = 600
_OFFSETS_MM = np.arange(-10, 10.1, 0.5)
_ACROSS_MM = np.arange(-2, 3)
_BLUR_MM = 0.6
_FINE = Bumps(0.12, 0.4, 0.5)
_REACH_MM = (2.5, 1.2)  # how far each ray looks, first and last
_ROUNDS = 12
_SLACK_MM = 2.0  # how far from a click the outline may pass
_RAY_WEIGHT = 0.25  # neighbouring rays see the same tissue, so each counts as less than one observation
_EDGE_LOG_ODDS = 2.0  # at most: the brightest reflector pulls no harder than a plain edge


def follow_edges(shape: Shape, clicks_ras: Array, scan: Volume, view: Volume) -> Shape:
    """In turn, each ray votes for the edges near the surface, and a smooth change is fitted to the votes."""
    directions = even_directions(_RAYS)
    surface_ras = shape.surface_ras(directions)
    radii_mm = np.linalg.norm(surface_ras - shape.centre_ras, axis=1)
    odds = np.exp(_EDGE_LOG_ODDS * _edges(_profiles(shape, surface_ras, scan, view)))

    sites = np.concatenate([directions, shape.polar(clicks_ras)[1]])
    covariance = _FINE.covariance(sites, sites)
    votes, change_mm = np.zeros(len(sites)), np.zeros(_RAYS)  # a click votes to stay
    for reach_mm in _REACH_MM:
        noise = np.append(
            (reach_mm / radii_mm) ** 2 / _RAY_WEIGHT, [(CLICK_SD_MM / radii_mm.mean()) ** 2] * len(clicks_ras)
        )
        factor = linalg.cho_factor(covariance + np.diag(noise))
        for _ in range(_ROUNDS):
            belief = odds * np.exp(-0.5 * ((_OFFSETS_MM - change_mm[:, None]) / reach_mm) ** 2)
            votes[:_RAYS] = belief @ _OFFSETS_MM / belief.sum(1) / radii_mm
            weights = linalg.cho_solve(factor, votes)
            change_mm = covariance[:_RAYS] @ weights * radii_mm
    return _held_to_clicks(shape.plus(_FINE, sites, weights), clicks_ras)


def _held_to_clicks(shape: Shape, clicks_ras: Array) -> Shape:
    """Many rays can outvote a click, but one that corrects the proposal must have the last word."""
    misses, sites = shape.level(clicks_ras), shape.polar(clicks_ras)[1]
    slack = _SLACK_MM / np.linalg.norm(clicks_ras - shape.centre_ras, axis=1)
    covariance = _FINE.covariance(sites, sites) + np.diag((slack / 4) ** 2)
    return shape.plus(_FINE, sites, np.linalg.solve(covariance, misses - np.clip(misses, -slack, slack)))


def _profiles(shape: Shape, surface_ras: Array, scan: Volume, view: Volume) -> Array:
    """Shape (across, rays, offsets): the scan along each ray, and a little either side along the surface's normal."""
    rays = _unit(surface_ras - shape.centre_ras)
    normals = _unit(np.stack([shape.level(surface_ras + step) for step in 0.01 * np.eye(3)], axis=1))
    along_ras = surface_ras[:, None] + rays[:, None] * _OFFSETS_MM[:, None]
    points_ras = along_ras + _ACROSS_MM[:, None, None, None] * normals[:, None]

    block = scan.grid.cropped_around(points_ras.reshape(-1, 3))
    step = np.maximum(1, np.round(0.5 / block.spacing_mm))
    block = block.parallel((0, 0, 0), np.ceil(block.size / step), step)
    values = nearest_on(block, scan).astype(np.float32)
    values[~(nearest_on(block, view) & np.isfinite(values))] = np.nan
    values = ndimage.gaussian_filter(values, _BLUR_MM / block.spacing_mm[::-1], truncate=2.5)
    return ndimage.map_coordinates(values, np.moveaxis(block.to_ijk(points_ras), -1, 0)[::-1], order=1, cval=np.nan)


def _edges(profiles: Array) -> Array:
    """From 0 to 1. The capsule shows as a step of either sign or a dark line, relative to the local brightness."""
    seen = np.isfinite(profiles).all(0)
    edges = np.zeros(seen.shape)
    if not seen.any():
        return edges
    black, typical = np.percentile(profiles[2, seen], (0.5, 50))
    far_in, inner, middle, outer, far_out = np.maximum(profiles[:, seen] - black, 0)
    contrast = np.abs(inner - outer) + np.maximum(far_in + far_out - 2 * middle, 0) / 2
    contrast /= np.maximum(inner + outer + (typical - black) / 2, np.finfo(np.float32).tiny)
    edges[seen] = np.tanh(contrast / max(3 * np.median(contrast), 0.01))
    edges[~seen] = edges[seen].mean()  # so that the end of the view neither draws nor repels
    return edges


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
