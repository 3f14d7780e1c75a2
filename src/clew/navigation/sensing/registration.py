"""Registers each scan with the map, and decides whether to trust it.

On a ROS map the scan matcher corrects the scan's pose. On a map of cells, the scan reweights the histogram
filter's belief, and is then taken from the most likely cell. A scan that still does not match is doubted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np

from clew.envs.grid.layout import Cell, Grid
from clew.navigation.histogram_filter import HistogramFilter
from clew.navigation.sensing.evidence_grid import EvidenceGrid, Measurement
from clew.navigation.sensing.scan import Scan, locate_points
from clew.navigation.sensing.scan_matcher import Match, ScanMatcher


@dataclass(frozen=True)
class RegistrationConfig:
    # This many doubted scans in a row are discarded while the robot waits. It then avoids what they show.
    max_doubted_scan_count: int = 3
    # Caps a scan's log-likelihood ratio between two poses, because its cells are not independent.
    max_scan_log_ratio: int = 12


_CONFIG: Final = RegistrationConfig()


class ScanRegistration:
    def __init__(
        self,
        grid: Grid,
        evidence: EvidenceGrid,
        pose_filter: HistogramFilter,
        is_localized: Callable[[], bool],
    ) -> None:
        self._grid = grid
        self._evidence = evidence
        self._pose_filter = pose_filter
        self._is_localized = is_localized
        self._doubted_scan_count = 0  # In a row.

    @property
    def is_doubting(self) -> bool:
        """Whether the last scan was discarded because it did not match the map."""
        return 0 < self._doubted_scan_count <= _CONFIG.max_doubted_scan_count

    @cached_property
    def _matcher(self) -> ScanMatcher:
        return ScanMatcher(self._grid)

    def register(self, scan: Scan, reported_cell: Cell | None) -> Measurement | None:
        """Return what a scan that is based on `reported_cell` shows, or None to discard it."""
        match = self._matcher.match(scan) if self._grid.frame else self._match_cells(scan, reported_cell)
        if match is None:
            return None
        measurement = self._evidence.measure(match)
        if not match.is_matched and self._pose_filter.jump_count == 1:  # Nothing confirms the pose's jump.
            measurement = measurement._replace(is_trusted=False)
        self._doubted_scan_count = 0 if measurement.is_trusted else self._doubted_scan_count + 1
        return None if self.is_doubting else measurement

    def _match_cells(self, scan: Scan, reported_cell: Cell | None) -> Match | None:
        """Return the scan as taken from the most likely cell, or None if the robot is not localized."""
        pose_filter = self._pose_filter
        evidence = self._evidence
        if reported_cell and pose_filter.belief and pose_filter.is_pose_noisy:
            origin = complex(*reported_cell)
            scans = {cell: scan.transform(1, complex(*cell) - origin) for cell in pose_filter.belief}
            if len(scans) > 1:
                mismatch_counts = np.array(list(map(evidence.count_mismatches, scans.values())))
                log_ratios = np.minimum(mismatch_counts - mismatch_counts.min(), _CONFIG.max_scan_log_ratio)
                weights = np.exp(-log_ratios) * list(pose_filter.belief.values())
                pose_filter.set_belief(dict(zip(scans, weights.tolist(), strict=True)))
            if not self._is_localized():
                return None
            scan = scans[pose_filter.most_likely_cell]
            if pose_filter.most_likely_cell != reported_cell:  # An inferred pose must clear no wall.
                indexes, _ = locate_points(scan.free_points, self._grid.free.shape)
                is_wall = evidence.is_mapped[indexes] & (evidence.score[indexes] > 0)
                scan = scan._replace(free_points=scan.free_points[~is_wall])
        return Match(scan, is_matched=True, surface_distances=np.full(len(scan.hits), np.inf), tolerance=0.0)
