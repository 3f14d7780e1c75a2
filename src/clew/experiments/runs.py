"""Execute one configuration for a batch of seeds, and convert the results to table rows."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np

from clew.core.rule_table import NO_RULE
from clew.experiments.run_config import RunConfig
from clew.experiments.schema import Row
from clew.interrupts import format_error
from clew.training.result import TrainingResult
from clew.training.train import train

# A controller with more rules than this is stored only for seeds below _LARGE_CONTROLLER_SEED_COUNT.
_MAX_SMALL_CONTROLLER_RULE_COUNT: Final = 2000
_LARGE_CONTROLLER_SEED_COUNT: Final = 10


class BatchResult(NamedTuple):
    rows: list[Row]
    errors: dict[int, str]  # By seed.
    run_count: int  # Includes the failed runs.
    seconds: float


def run_batch(
    run_config: RunConfig, seeds: Sequence[int], cancel_event: threading.Event | None = None
) -> BatchResult:
    """Run each seed in turn. A run that raises is reported in `errors`, and a canceled run is omitted."""
    rows: list[Row] = []
    errors = {}
    run_count = 0
    start_time = time.perf_counter()
    should_continue = None if cancel_event is None else lambda progress, steps: not cancel_event.is_set()
    for seed in seeds:
        try:
            results = train(
                run_config.world,
                run_config.learner,
                run_config.training_budget,
                seed,
                should_continue,
                run_config.period_count,
            )
            task_rows = [
                _build_row(run_config, seed, task, result)
                for task, result in enumerate(results, 1)
                if not result.is_stopped
            ]
        except (Exception, SystemExit) as error:
            errors[seed] = format_error(error)
        else:
            is_canceled = len(task_rows) < len(run_config.world.tasks)
            if is_canceled:
                break
            rows += task_rows
        run_count += 1
    return BatchResult(rows, errors, run_count, time.perf_counter() - start_time)


def _build_row(run_config: RunConfig, seed: int, task: int, result: TrainingResult) -> Row:
    history = result.history
    score, table, _ = result.finalize()
    is_small = np.count_nonzero(table.action != NO_RULE) <= _MAX_SMALL_CONTROLLER_RULE_COUNT
    controller_json = None
    if is_small or seed < _LARGE_CONTROLLER_SEED_COUNT:
        controller = result.build_controller(table, run_config.world, score.warning)
        # A results directory may move, so it identifies the world by its hash and not by its path.
        controller_json = replace(controller, world=None).to_json()
    periods, length_bins = np.nonzero(history.lengths)
    optimum = result.compute_optimal_return()
    return {
        "world": run_config.world_name,
        "learner": run_config.learner_name,
        "seed": seed,
        "task": task,
        "nodes": score.nodes,
        "success": score.success,
        "mean_steps": score.mean_steps,
        "value": score.value,
        "exact": score.exact,
        **{ending: score.endings[ending] for ending in ("failure", "timeout", "no_rule")},
        "baseline": score.baseline,
        "warning": score.warning,
        "optimum": optimum,
        "gap": None if optimum is None else optimum - score.value,
        "regret": result.compute_regret(),
        "steps": history.steps,
        "episodes": int(history.episodes.sum()),
        "steps_to_first_goal": history.steps_to_first_goal,
        "training_success": None if score.success is None else history.get_final_success_rate(),
        "seconds": result.seconds,
        "controller": controller_json,
        "curves.period": np.arange(len(history.episodes)),
        "curves.episodes": history.episodes,
        "curves.goals": history.goals,
        "curves.steps": history.actions,
        "curves.end_episode": history.episodes.cumsum(),
        "curves.end_step": history.actions.cumsum(),
        "curves.mean_return": history.returns / history.episodes,
        "lengths.period": periods,
        "lengths.length": length_bins * history.length_step,
        "lengths.episodes": history.lengths[periods, length_bins].astype(np.int64),
    }
