"""Natural policy gradient (Kakade, 2001) on a stochastic controller, which is rounded at the end.

Each rule holds a softmax over choices. For this parameterization, the natural gradient step adds each
choice's advantage to its logit. Advantages come from the model: each iteration advances the values and the
occupancies by a few sweeps, without solving for them. Weight decay on the logits keeps the policy stochastic
at first, and is annealed to zero. With few nodes, this escapes many local optima of policy iteration.
"""

import math
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from clew.algorithms.compute_budget import ComputeBudget
from clew.algorithms.vectors import add_scaled, compute_dot
from clew.array_types import FloatArray
from clew.jit.compiler import jit_kernel, jit_struct
from clew.planning import cost_model
from clew.planning.fsc.factored_model import FactoredModel
from clew.planning.fsc.policy_graph import PolicyGraph
from clew.planning.fsc.sweeps import GraphSweeper
from clew.planning.fsc.vectors import Float32Array, fill_vector

# Logits are clipped at this distance below their rule's maximum, and then have probability 0.
_MIN_LOGIT: Final = np.float32(-16)
# Added to every occupancy, so that unused rules also have meaningful advantages.
_OCCUPANCY_FLOOR: Final = np.float32(1e-9)


@dataclass(frozen=True)
class PolicyGradientConfig:
    # Each run draws the log of its step size from this range. Large steps converge sooner, but less well.
    log_step_size_range: tuple[float, float] = (0, 3)
    # Each run draws its initial weight decay from these. More decay explores longer.
    weight_decays: tuple[float, ...] = (0.0, 0.01, 0.04)
    # The range of the logit bonus for the initial graph's choices. A larger bonus stays nearer to that graph.
    initial_bias_range: tuple[float, float] = (1, 6)
    # A run has `stage_count` equal stages. The weight decay falls to zero over the first `decay_stage_count`.
    # The rest take larger steps, so that rounding loses little.
    stage_count: int = 10
    decay_stage_count: int = 7
    # More sweeps give more accurate advantages, but fewer iterations.
    sweeps_per_iteration: int = 2
    # The cost of one kernel call. Smaller batches can be cancelled sooner, but have more overhead.
    batch_cost: float = 20_000_000


_CONFIG: Final = PolicyGradientConfig()


def estimate_iteration_cost(model: FactoredModel, node_count: int) -> float:
    return cost_model.estimate_gradient_iteration(model.size, node_count, _CONFIG.sweeps_per_iteration)


class NaturalPolicyGradient:
    """One run. Call `run_batch` until `is_finished`, and then `round_policy`.

    Args:
        model: The model.
        initial_graph: A controller toward which the random initial logits are biased, or None.
        initial_values: A guess at the values, of shape (class_count, node_count). It sets the node count.
        iteration_count: The length of the run.
        rng: The source of the initial logits, the step size and the weight decay.
    """

    def __init__(
        self,
        model: FactoredModel,
        initial_graph: PolicyGraph | None,
        initial_values: Float32Array,
        iteration_count: int,
        rng: np.random.Generator,
    ) -> None:
        self.initial_values = initial_values
        self._model = model
        self._node_count = initial_values.shape[1]
        self._start_node = 0 if initial_graph is None else initial_graph.start_node
        logits = _sample_logits(model, self._node_count, initial_graph, rng)
        self._controller = _SoftmaxController.create(model, logits, initial_values, self._start_node)
        self._step_sizes, self._weight_decays = _sample_schedule(iteration_count, rng)
        self._iteration = 0

    @property
    def is_finished(self) -> bool:
        return self._iteration >= len(self._step_sizes)

    def run_batch(self, budget: ComputeBudget) -> None:
        iteration_cost = estimate_iteration_cost(self._model, self._node_count)
        batch = slice(self._iteration, self._iteration + math.ceil(_CONFIG.batch_cost / iteration_cost))
        step_sizes = self._step_sizes[batch]
        _run_iterations(
            self._controller, step_sizes, self._weight_decays[batch], _CONFIG.sweeps_per_iteration
        )
        self._iteration += len(step_sizes)
        budget.charge(cost_model.estimate_gradient_batch(len(step_sizes), iteration_cost))

    def round_policy(self) -> PolicyGraph:
        """Return the deterministic controller that takes each rule's most probable choice."""
        choice_mask = self._model.action_mask.repeat(self._node_count, axis=1)[:, None]
        choices = np.where(choice_mask, self._controller.logits, -np.inf).argmax(axis=2)
        return PolicyGraph.from_choices(choices, self._start_node)


def _sample_logits(
    model: FactoredModel, node_count: int, initial_graph: PolicyGraph | None, rng: np.random.Generator
) -> Float32Array:
    choice_count = model.action_count * node_count
    logits = rng.standard_normal((model.observation_count, node_count, choice_count), np.float32)
    if initial_graph is not None:
        observation, node = np.indices(initial_graph.action.shape)
        choice = initial_graph.action * node_count + initial_graph.next_node
        logits[observation, node, choice] += math.log(choice_count) + rng.uniform(*_CONFIG.initial_bias_range)
    return logits


def _sample_schedule(iteration_count: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    """Return the step size and the weight decay of each iteration."""
    step_size = math.exp(rng.uniform(*_CONFIG.log_step_size_range))
    weight_decay = rng.choice(_CONFIG.weight_decays)
    stage = np.arange(iteration_count) * _CONFIG.stage_count // iteration_count
    step_sizes = step_size * np.where(stage < _CONFIG.decay_stage_count, 1, 1 + stage)
    weight_decays = weight_decay * np.maximum(1 - stage / _CONFIG.decay_stage_count, 0)
    return step_sizes, weight_decays


@jit_struct
class _SoftmaxController(NamedTuple):
    sweeper: GraphSweeper  # Supplies the transition step. Its `choices` has no rows.
    logits: Float32Array  # (observation_count, node_count, choice_count), as are the next two.
    policy: Float32Array
    advantages: Float32Array
    rule_occupancy: Float32Array  # (observation_count, node_count)
    q_values: Float32Array  # (state_count, choice_count)
    values: Float32Array  # (class_count, node_count), as are the next two.
    start_mass: Float32Array
    inflow: Float32Array  # The mass that has entered each emission class since it was last swept.

    @classmethod
    def create(
        cls, model: FactoredModel, logits: Float32Array, values: Float32Array, start_node: int
    ) -> _SoftmaxController:
        _, node_count, choice_count = logits.shape
        start_mass = np.zeros(values.shape, np.float32)
        start_mass[:, start_node] = model.build_start_distribution()
        no_choices = np.zeros((0, node_count), np.uint32)
        return cls(
            sweeper=GraphSweeper(model, no_choices, np.zeros(choice_count, np.float32)),
            logits=logits,
            policy=np.zeros_like(logits),
            advantages=np.zeros_like(logits),
            rule_occupancy=np.zeros(logits.shape[:2], np.float32),
            q_values=np.zeros((model.state_count, choice_count), np.float32),
            values=np.array(values, np.float32, order="C"),
            start_mass=start_mass,
            inflow=np.zeros_like(start_mass),
        )

    def compute_policy(self) -> None:
        """Set `policy` to the softmax of `logits` over available choices. Shift and clip `logits`."""
        model = self.sweeper.model
        node_count = self.logits.shape[1]
        for observation in range(model.observation_count):
            for node in range(node_count):
                logits = self.logits[observation, node]
                policy = self.policy[observation, node]
                for action in range(model.action_count):
                    if not model.action_mask[observation, action]:
                        fill_vector(logits[action * node_count : (action + 1) * node_count], -1e30)
                max_logit = np.float32(-np.inf)
                for choice in range(len(logits)):
                    max_logit = max(max_logit, logits[choice])
                total = np.float32(0)
                for choice in range(len(logits)):
                    logits[choice] = max(logits[choice] - max_logit, _MIN_LOGIT)
                    policy[choice] = math.exp(logits[choice]) if logits[choice] > _MIN_LOGIT else 0
                    total += policy[choice]
                for choice in range(len(logits)):
                    policy[choice] /= total

    def sweep_values(self) -> None:
        """Apply one Gauss-Seidel sweep to `q_values` and `values`."""
        model = self.sweeper.model
        emissions = model.emissions
        for state in range(model.state_count):
            state_q = self.q_values[state]
            self.sweeper.compute_state_q(state_q, self.values, state, True)
            for emission_class in range(model.class_indptr[state], model.class_indptr[state + 1]):
                fill_vector(self.values[emission_class], 0)
                for entry in range(emissions.indptr[emission_class], emissions.indptr[emission_class + 1]):
                    policy = self.policy[model.pair_observation[emissions.indices[entry]]]
                    probability = np.float32(emissions.probabilities[entry])
                    for node in range(len(policy)):
                        self.values[emission_class, node] += probability * compute_dot(policy[node], state_q)

    def sweep_occupancies(self, should_accumulate: bool) -> None:
        """Apply one sweep to the occupancy.

        If `should_accumulate`, add it to `rule_occupancy`, and the Q-values weighted by it to `advantages`.
        """
        model = self.sweeper.model
        emissions = model.emissions
        choice_mass = self.sweeper.choice_scratch
        for state in range(model.state_count - 1, -1, -1):
            for emission_class in range(model.class_indptr[state], model.class_indptr[state + 1]):
                entries = range(emissions.indptr[emission_class], emissions.indptr[emission_class + 1])
                inflow = self.inflow[emission_class]
                for node in range(len(inflow)):
                    occupancy = inflow[node] + self.start_mass[emission_class, node] + _OCCUPANCY_FLOOR
                    inflow[node] = 0
                    for entry in entries:
                        observation = model.pair_observation[emissions.indices[entry]]
                        mass = occupancy * np.float32(emissions.probabilities[entry])
                        add_scaled(choice_mass, mass, self.policy[observation, node])
                        if should_accumulate:
                            self.rule_occupancy[observation, node] += mass
                            add_scaled(self.advantages[observation, node], mass, self.q_values[state])
            self.sweeper.push_choice_mass(self.inflow, state)

    def normalize_advantages(self) -> float:
        """Turn the sums in `advantages` into means relative to each rule's best, and zero `rule_occupancy`.

        Return the occupancy-weighted mean gap between a rule's best choice and its average choice.
        """
        model = self.sweeper.model
        node_count = self.logits.shape[1]
        total_gap = 0.0
        total_occupancy = 0.0
        for observation in range(model.observation_count):
            for node in range(node_count):
                advantages = self.advantages[observation, node]
                occupancy = self.rule_occupancy[observation, node]
                max_q = -np.inf
                q_sum = 0.0
                available_count = 0
                for action in range(model.action_count):
                    if model.action_mask[observation, action]:
                        for choice in range(action * node_count, (action + 1) * node_count):
                            max_q = max(max_q, advantages[choice])
                            q_sum += advantages[choice]
                        available_count += node_count
                for choice in range(len(advantages)):
                    advantages[choice] = (advantages[choice] - max_q) / max(occupancy, 1e-30)
                total_gap = total_gap + max_q - q_sum / available_count
                total_occupancy += occupancy
                self.rule_occupancy[observation, node] = 0
        return total_gap / total_occupancy

    def update_logits(self, step_size: float, weight_decay: float) -> None:
        """Take the natural gradient step, and zero `advantages`."""
        rate = np.float32(step_size)
        retention = np.float32(1 - weight_decay)
        logits = self.logits.flat
        advantages = self.advantages.flat
        for index in range(self.logits.size):
            logits[index] = retention * logits[index] + rate * advantages[index]
            advantages[index] = 0


@jit_kernel
def _run_iterations(
    controller: _SoftmaxController, step_sizes: FloatArray, weight_decays: FloatArray, sweep_count: int
) -> None:
    for iteration in range(len(step_sizes)):
        controller.compute_policy()
        for sweep in range(sweep_count):
            controller.sweep_values()
            controller.sweep_occupancies(sweep == sweep_count - 1)
        advantage_scale = controller.normalize_advantages() + 1e-12
        controller.update_logits(step_sizes[iteration] / advantage_scale, weight_decays[iteration])
