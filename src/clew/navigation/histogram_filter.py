"""Localization by a histogram filter: a discrete Bayes filter over grid cells.

See Thrun, Burgard and Fox, Probabilistic Robotics (2005). The belief is sparse, and covers a few cells around
the reported pose. The filter also tracks whether the robot is stalled against an obstacle, and learns the
rates of pose errors and motion errors by online expectation-maximization.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Final, NamedTuple

from clew.envs.grid.layout import SIDES, Cell

_MAX_POSE_ERROR: Final = 2  # In cells, along each axis.


class PoseError(StrEnum):
    """How far the reported pose is from the true cell. The values are keys in a saved file."""

    EXACT = "exact"
    ADJACENT = "beside"
    DISTANT = "further"


class MotionOutcome(StrEnum):
    """The result of a move that no obstacle stops. The values are keys in a saved file."""

    INTENDED = "ahead"
    OVERSHOT = "overshot"
    SLIPPED = "slipped"


type NoiseEvent = PoseError | MotionOutcome

_NOISE_EVENT_GROUPS: Final = (tuple(PoseError), tuple(MotionOutcome))  # The rates in each sum to 1.
# By Manhattan distance: the class of error, and how many cells within _MAX_POSE_ERROR belong to it.
_POSE_ERRORS: Final = ((PoseError.EXACT, 1), (PoseError.ADJACENT, 4), (PoseError.DISTANT, 20))


@dataclass(frozen=True)
class HistogramFilterConfig:
    # Prior counts, in the order of each enum. They favor no noise, so that an exact pose is never overruled.
    pose_pseudo_counts: tuple[float, float, float] = (50.0, 0.1, 0.01)
    motion_pseudo_counts: tuple[float, float, float] = (50.0, 0.3, 0.3)
    # The probability that a stationary robot drifts to each side. Higher values follow pose jitter more.
    drift_probability: float = 0.002
    # The weight of a jump to the reported pose, as for a kidnapped robot. Higher values trust outliers more.
    kidnap_probability: float = 1e-5
    # The weight of the alternative, that a noisy pose which jumps is wrong.
    outlier_probability: float = 3e-5
    # The probability that what stopped a move also stops its repetition. Higher values detect stalls sooner.
    stall_persistence: float = 0.98
    # Cells with less than this fraction of the highest weight are dropped, which bounds the update time.
    pruning_ratio: float = 1e-4
    # The pose counts as noisy above this error rate. A noisy pose makes the robot wait more often.
    noise_threshold: float = 0.01


_CONFIG: Final = HistogramFilterConfig()


class _Transition(NamedTuple):
    cell: Cell
    probability: float
    outcome: MotionOutcome | None = None
    is_stalled: bool = False


class _Hypothesis(NamedTuple):
    """One explanation of a reported pose."""

    weight: float
    origin: Cell
    transition: _Transition
    pose_error: PoseError | None


class HistogramFilter:
    def __init__(self, get_free_probability: Callable[[Cell], float]) -> None:
        """`get_free_probability` returns the probability that a cell can be entered."""
        self._get_free_probability = get_free_probability
        self.belief: dict[Cell, float] = {}
        self.previous_cell: Cell | None = None  # The origin of the last update's most probable hypothesis.
        self.jump_count = 0  # Consecutive reported poses that no cell of the belief could explain.
        self._last_move: Cell | None = None
        # For each cell, the probability that `_last_move` is obstructed, given that the robot is there.
        self._stall_probabilities: dict[Cell, float] = {}
        self._noise_rates: dict[NoiseEvent, float] = {}
        pseudo_counts = _CONFIG.pose_pseudo_counts + _CONFIG.motion_pseudo_counts
        self.set_noise_counts(dict(zip([*PoseError, *MotionOutcome], pseudo_counts, strict=True)))

    @property
    def most_likely_cell(self) -> Cell:
        return max(self.belief, key=self.belief.__getitem__)

    @property
    def confidence(self) -> float:
        return max(self.belief.values())

    @property
    def is_pose_noisy(self) -> bool:
        return self._noise_rates[PoseError.EXACT] < 1 - _CONFIG.noise_threshold

    def reset(self, cell: Cell) -> None:
        self.belief = {cell: 1.0}
        self.jump_count = 0
        self._stall_probabilities = {}

    def set_belief(self, weights: Mapping[Cell, float]) -> None:
        """Prune and normalize `weights`, and make them the belief."""
        threshold = _CONFIG.pruning_ratio * max(weights.values())
        total = sum(weight for weight in weights.values() if weight > threshold)
        self.belief = {cell: weight / total for cell, weight in weights.items() if weight > threshold}

    def set_noise_counts(self, counts: dict[NoiseEvent, float]) -> None:
        """Set the expected count of each event, and re-estimate the rates from them: the M-step."""
        self.noise_counts = counts
        for events in _NOISE_EVENT_GROUPS:
            total = sum(counts[event] for event in events)
            for event in events:
                self._noise_rates[event] = counts[event] / total

    def compute_stall_probability(self, move: Cell) -> float:
        """Return the probability that an obstacle stops `move`, or 0 if it was not the last move."""
        if move != self._last_move:
            return 0.0
        return sum(
            self.belief.get(cell, 0) * probability for cell, probability in self._stall_probabilities.items()
        )

    def update(self, pose: Cell, move: Cell | None, bumped: bool | None) -> None:
        """Apply the motion model and the measurement model, and update the noise counts.

        Args:
            pose: The cell that the robot reports.
            move: The commanded (dx, dy), or None if the robot was to stay.
            bumped: The bumper's reading, or None if there is none.
        """
        if move and move != self._last_move:
            self._last_move = move
            self._stall_probabilities = {}
        hypotheses = list(self._generate_hypotheses(pose, move, bumped))
        self.jump_count = self.jump_count + 1 if len(hypotheses) == 1 else 0
        if self.jump_count == 1 and self.is_pose_noisy:  # It may be an outlier, so the next pose decides.
            for origin, prior in self.belief.items():
                for transition in self._generate_transitions(origin, move, bumped):
                    weight = prior * transition.probability * _CONFIG.outlier_probability
                    hypotheses.append(_Hypothesis(weight, origin, transition, None))
        total_weight = sum(hypothesis.weight for hypothesis in hypotheses)
        posterior = defaultdict[Cell, float](float)
        stalled_posterior = defaultdict[Cell, float](float)
        for weight, _, transition, pose_error in hypotheses:
            probability = weight / total_weight
            posterior[transition.cell] += probability
            if transition.is_stalled:
                stalled_posterior[transition.cell] += probability
            if transition.outcome:
                self.noise_counts[transition.outcome] += probability
            if pose_error:
                self.noise_counts[pose_error] += probability
        self.set_noise_counts(self.noise_counts)
        _, _, self.previous_cell = max(
            (weight, transition.cell, origin) for weight, origin, transition, _ in hypotheses
        )
        self.set_belief(posterior)
        self._stall_probabilities = {cell: stalled_posterior[cell] / posterior[cell] for cell in self.belief}

    def _generate_hypotheses(
        self, pose: Cell, move: Cell | None, bumped: bool | None
    ) -> Iterator[_Hypothesis]:
        """The measurement model: weight each transition by the likelihood of `pose`."""
        kidnap = _Transition(pose, _CONFIG.kidnap_probability)
        yield _Hypothesis(kidnap.probability, self.most_likely_cell, kidnap, None)
        for origin, prior in self.belief.items():
            for transition in self._generate_transitions(origin, move, bumped):
                dx = abs(transition.cell[0] - pose[0])
                dy = abs(transition.cell[1] - pose[1])
                if max(dx, dy) <= _MAX_POSE_ERROR:
                    pose_error, cell_count = _POSE_ERRORS[min(dx + dy, len(_POSE_ERRORS) - 1)]
                    weight = prior * transition.probability * self._noise_rates[pose_error] / cell_count
                    yield _Hypothesis(weight, origin, transition, pose_error)

    def _generate_transitions(
        self, origin: Cell, move: Cell | None, bumped: bool | None
    ) -> Iterator[_Transition]:
        """The motion model: list the results of `move` from `origin` that are consistent with `bumped`."""
        x, y = origin
        neighbors = [(x + dx, y + dy) for dx, dy in SIDES]
        stall_probability = self._stall_probabilities.get(origin, 0.0)
        if move is None:
            yield _Transition(origin, stall_probability, is_stalled=True)
            yield _Transition(origin, 1 - stall_probability)
            for neighbor in neighbors:
                yield _Transition(neighbor, _CONFIG.drift_probability)
            return
        dx, dy = move
        target = x + dx, y + dy
        persistence = _CONFIG.stall_persistence * stall_probability
        pass_probability = self._get_free_probability(target) * (1 - persistence)
        if bumped is not False:
            yield _Transition(origin, 1 - pass_probability, is_stalled=True)
        if bumped:
            for neighbor in neighbors:
                yield _Transition(neighbor, _CONFIG.drift_probability * (1 - pass_probability))
            return
        rates = self._noise_rates
        yield _Transition(target, pass_probability * rates[MotionOutcome.INTENDED], MotionOutcome.INTENDED)
        beyond = x + 2 * dx, y + 2 * dy
        probability = pass_probability * self._get_free_probability(beyond) * rates[MotionOutcome.OVERSHOT]
        yield _Transition(beyond, probability, MotionOutcome.OVERSHOT)
        for cell in (origin, *neighbors):
            if cell != target:
                probability = self._get_free_probability(cell) * rates[MotionOutcome.SLIPPED] / len(SIDES)
                yield _Transition(cell, probability, MotionOutcome.SLIPPED)
