"""Scout's parameters and its agent, which tries charting first and then runs the model-based loop."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Final, Self

from msgspec import Meta

from clew.agents.base import BatchLearner, Brief, ModelLearner, RemainingBudget, RolloutRequest
from clew.agents.scout.charting import run_charting
from clew.agents.scout.offline import solve_offline
from clew.agents.scout.prior import MapPrior
from clew.agents.scout.training_loop import TrainingLoop
from clew.algorithm_config import Extras
from clew.core.rule_table import RuleTable
from clew.errors import InputError
from clew.evaluation.log_split import LogSplit
from clew.planning.base import Solved, SolveOptions
from clew.settings import PositiveInt

logger = logging.getLogger(__name__)

_MAX_DETERMINISTIC_VARIANCE: Final = 1e-6  # A smaller variance of the returns is rounding error.


class Scout(ModelLearner, frozen=True):
    """Learns a model with hidden states from little experience, and plans a small controller on it."""

    nodes: Annotated[
        Annotated[int, Meta(ge=1, le=1_000_000)] | None,
        "The maximum number of nodes. Default: the fewest whose value is close to the best.",
    ] = None
    max_rules: Annotated[
        PositiveInt | None,
        "From a log: the most rules. Default: the fewest whose value is close to the best.",
    ] = None
    charting: Annotated[bool, "First try to map the world as a deterministic grid."] = True
    thrifty: Annotated[bool, "Stop at convergence, even if some of `--budget` remains."] = False

    def build(self, brief: Brief) -> ScoutAgent:
        if self.max_rules:
            raise InputError("--max-rules applies to scout only if it learns from a log.")
        return ScoutAgent(brief, self)

    def next_task(self, agent: ScoutAgent, brief: Brief) -> ScoutAgent:
        return self.build(brief).transfer_from(agent)

    def extras(self, agent: ScoutAgent, brief: Brief) -> Extras:
        return {"model": agent.store.export_model}

    def fit(self, split: LogSplit, options: SolveOptions) -> Solved:
        return solve_offline(split, options, self.nodes, self.max_rules)


@dataclass(frozen=True)
class StartupConfig:
    # The fraction of the time limit for planning on a prior map. Higher leaves less for correcting the map.
    prior_time_fraction: float = 1 / 3
    # A charted controller is final if this many episodes have the same return. More detects rarer slips.
    verification_episodes: int = 30


_DEFAULT_CONFIG: Final = StartupConfig()


class ScoutAgent(BatchLearner):
    default_budget = 5_000_000

    def __init__(
        self,
        brief: Brief,
        parameters: Scout,
        prior: MapPrior | None = None,
        config: StartupConfig = _DEFAULT_CONFIG,
    ) -> None:
        self._brief = brief
        self._parameters = parameters
        self._prior = prior
        self._config = config
        self._loop = TrainingLoop(brief, parameters.nodes)
        self._last_submitted = self._loop.selector.incumbent
        self.store = self._loop.store
        self.stops_on_convergence = parameters.thrifty

    def transfer_from(self, previous_agent: ScoutAgent) -> Self:
        """Inherit the steps and hidden states of an agent that had another task in the same world."""
        self.store.inherit_rows(previous_agent.store.export_rows())
        return self

    def set_initial_controller(self, controller: RuleTable) -> None:
        if not self._submit_controller(controller):
            raise InputError(
                f"--from has {controller.node_count} nodes, "
                f"which is more than --nodes {self._parameters.nodes}."
            )
        self._loop.selector.incumbent.is_user_supplied = True

    def generate_rollouts(self, budget: RemainingBudget) -> Iterator[RolloutRequest]:
        if self._prior:
            self._apply_prior(self._prior, budget)
        if self._parameters.charting:
            is_charted = yield from run_charting(
                self._brief, budget, self.store.buffer, self._submit_controller, self._prior
            )
            if is_charted:
                yield from self._verify_charted_controller()
        for request in self._loop.generate_rollouts(budget):
            self.converged = self._loop.has_converged
            yield request

    def controller(self) -> RuleTable:
        rules = self._loop.get_incumbent_rules()
        return rules if self._brief.spaces.is_open_ended else rules.resize(self._brief.observations)

    def _submit_controller(self, rules: RuleTable) -> bool:
        """Make `rules` the incumbent, unless the user supplied one. Return False if it is too large."""
        max_nodes = self._parameters.nodes
        if max_nodes is not None and rules.node_count > max_nodes:
            return False
        selector = self._loop.selector
        candidate = self._last_submitted = selector.add_candidate(rules)
        if not selector.incumbent.is_user_supplied:
            selector.incumbent = candidate
        return True

    def _apply_prior(self, prior: MapPrior, budget: RemainingBudget) -> None:
        rules = prior.plan_controller(self._config.prior_time_fraction * budget.get_remaining_seconds())
        if rules is None:
            return
        self._submit_controller(rules)
        if not self.store.inherited_row_count:
            self.store.inherit_rows(prior.simulate_episodes())

    def _verify_charted_controller(self) -> Iterator[RolloutRequest]:
        """Run the charted controller, or the user's if better. End only if it fails or its return varies."""
        selector = self._loop.selector
        charted = self._last_submitted
        for candidate in dict.fromkeys([selector.incumbent, charted]):
            yield from self._loop.run_candidate(candidate, self._config.verification_episodes)
        best = max(
            charted,
            selector.incumbent,
            key=lambda candidate: (candidate.mean_return, -candidate.rules.node_count),
        )
        selector.incumbent = best
        while best.goal_count == best.episode_count and best.return_variance < _MAX_DETERMINISTIC_VARIANCE:
            self.converged = True
            yield from self._loop.run_candidate(best, best.episode_count, is_recording=False)
        self.converged = False
        logger.info("The charted controller's episodes differ, so the world is not a deterministic grid")
