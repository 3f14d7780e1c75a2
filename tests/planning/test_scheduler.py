"""The portfolio's round scheduler, with mock workers."""

import random
import threading
import time

import pytest

from clew.planning.portfolio.scheduler import ResultQueue, start_workers

DEADLOCK_TIMEOUT = 60  # Seconds. Only a failing test waits this long.


class CallbackWorker:
    def __init__(self, step):
        self.step = step


class JitteryWorker:
    """Each step reads `shared["round"]`, and reports it after each of three charges, with random delays."""

    def __init__(self, shared, cost):
        self.results = ResultQueue()
        self._shared = shared
        self._cost = cost

    def step(self, budget):
        round_index = self._shared["round"]
        for _ in range(3):
            time.sleep(random.uniform(0, 0.001))
            budget.charge(self._cost)
            self.results.push((budget.spent, round_index), budget)
        return True


def test_rounds_depend_on_virtual_time_only():
    grant = 10
    round_count = 12
    shared = {"round": 0}
    workers = {cost: JitteryWorker(shared, cost) for cost in (1, 4, 17)}
    merged = {cost: [] for cost in workers}
    with start_workers(workers.values(), threading.Event()) as scheduler:
        for round_index in range(round_count):
            shared["round"] = round_index
            cutoffs = scheduler.run_round(dict.fromkeys(workers.values(), grant))
            for cost, worker in workers.items():
                merged[cost] += [(round_index, *item) for item in worker.results.pop_before(cutoffs[worker])]

    for cost in workers:
        expected = []
        for stamp in range(cost, grant * round_count, cost):
            step_start = (stamp - cost) // (3 * cost) * (3 * cost)
            expected.append((stamp // grant, stamp, step_start // grant))
        assert merged[cost] == expected


def test_step_continues_past_quota_without_delaying_round():
    has_passed_quota = threading.Event()
    may_return = threading.Event()

    def step(budget):
        budget.charge(100)
        has_passed_quota.set()
        return may_return.wait(DEADLOCK_TIMEOUT)

    worker = CallbackWorker(step)
    with start_workers([worker], threading.Event()) as scheduler:
        assert scheduler.run_round({worker: 1}) == {worker: 1}
        assert has_passed_quota.wait(DEADLOCK_TIMEOUT)
        assert scheduler.run_round({worker: 1}) == {worker: 2}
        may_return.set()


def test_idle_worker_forfeits_rest_of_quota():
    spent_at_steps = []

    def step(budget):
        spent_at_steps.append(budget.spent)
        return False

    worker = CallbackWorker(step)
    with start_workers([worker], threading.Event()) as scheduler:
        for _ in range(3):
            scheduler.run_round({worker: 5})
    assert spent_at_steps == [0, 5, 10]


def test_last_round_aborts_step_at_quota():
    spent_after_charges = []

    def step(budget):
        for _ in range(100):
            budget.charge(2)
            spent_after_charges.append(budget.spent)
        return True

    worker = CallbackWorker(step)
    with start_workers([worker], threading.Event()) as scheduler:
        scheduler.run_round({worker: 5}, is_last=True)
    assert spent_after_charges == [2, 4]


def test_worker_error_is_raised_by_run_round():
    worker = CallbackWorker(lambda budget: 1 / 0)
    with start_workers([worker], threading.Event()) as scheduler, pytest.raises(ZeroDivisionError):
        scheduler.run_round({worker: 1})


def test_stop_request_interrupts_round_and_exit_cancels_step():
    stop_requested = threading.Event()
    results = ResultQueue()
    threads = []

    def step(budget):
        threads.append(threading.current_thread())
        results.push("partial", budget)
        stop_requested.set()
        deadline = time.monotonic() + 2 * DEADLOCK_TIMEOUT
        while time.monotonic() < deadline:
            budget.charge(0)
        return False

    worker = CallbackWorker(step)
    with start_workers([worker], stop_requested) as scheduler:
        cutoffs = scheduler.run_round({worker: 1})
    assert results.pop_before(cutoffs[worker]) == ["partial"]
    threads[0].join(DEADLOCK_TIMEOUT)
    assert not threads[0].is_alive()
