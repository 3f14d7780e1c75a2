"""Save a map's zones as rasters, and add saved zones to a map that may have another extent or cell size."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clew.envs.grid.layout import Grid, inflate_obstacles
from clew.envs.world import World
from clew.navigation.map_alignment import MapAlignment, MapSnapshot, Raster
from clew.navigation.save_format import SavedPilot, SavedPilotV1, SavedZones


def encode_zones(grid: Grid) -> SavedZones:
    multipliers = np.ones(0)
    cost_level = None
    if grid.cost_multiplier is not None:
        # A raster has 256 levels. Any further multipliers are rounded up to one of them.
        multipliers = np.unique(grid.cost_multiplier)
        multipliers = multipliers[np.unique(np.linspace(0, len(multipliers) - 1, 256).astype(int))]
        cost_level = np.searchsorted(multipliers, grid.cost_multiplier)
    keep_out, one_way_mask, levels = (
        None if layer is None else Raster.from_array(layer, grid.frame)
        for layer in (grid.keep_out, grid.one_way_mask, cost_level)
    )
    return SavedZones(keep_out, one_way_mask, levels, multipliers.tolist(), grid.radius)


def add_saved_zones(world: World, saved: SavedPilot | SavedPilotV1) -> World:
    """Return `world` with the saved zones on its believed map. Where zones overlap, the stricter applies."""
    grid = world.prior_knowledge.map
    if grid is None or isinstance(saved, SavedPilotV1) or saved.snapshot is None or saved.zones is None:
        return world
    zones = saved.zones
    alignment = MapAlignment(saved.snapshot, MapSnapshot.from_grid(grid))
    shape = grid.free.shape

    def project(raster: Raster, combine: np.ufunc) -> NDArray[Any]:
        values = raster.to_array().ravel()
        old_cells = np.flatnonzero(values)
        matches = alignment.match_cells(old_cells, covers_partial_cells=True)
        projected = np.zeros(shape, np.uint8)
        combine.at(projected.ravel(), matches.new_cell_indexes, values[old_cells[matches.input_indexes]])
        return projected

    if zones.keep_out:
        cell_size_ratio = alignment.old_cells.cell_size / alignment.new_cells.cell_size
        extra_radius = grid.radius - zones.radius * cell_size_ratio
        keep_out = project(zones.keep_out, np.maximum) > 0
        if extra_radius > 1e-6:  # The extra cell covers the rounding of both inflations.
            keep_out = inflate_obstacles(keep_out, extra_radius + (zones.radius > 0))
        grid = replace(
            grid,
            free=grid.free & ~keep_out,
            obstacle_free=grid.free if grid.obstacle_free is None else grid.obstacle_free,
            keep_out=keep_out if grid.keep_out is None else keep_out | grid.keep_out,
        )
    if zones.one_way_mask:
        mask = project(zones.one_way_mask, np.bitwise_or)
        grid = replace(grid, one_way_mask=mask if grid.one_way_mask is None else mask | grid.one_way_mask)
    if zones.cost_level:
        multipliers = np.array(zones.cost_multipliers)[project(zones.cost_level, np.maximum)]
        own_multipliers = 1.0 if grid.cost_multiplier is None else grid.cost_multiplier
        grid = replace(grid, cost_multiplier=np.maximum(multipliers, own_multipliers))
    return replace(world, prior_knowledge=world.prior_knowledge._replace(map=grid))
