"""Small, readable controllers for agents that cannot see where they are, or whose map is wrong."""

lazy from clew.agents.base import Brief, Learner
lazy from clew.api.compare import Comparison, compare
lazy from clew.api.evaluate import Evaluation, Sweep, evaluate
lazy from clew.api.explain import Explanation, explain
lazy from clew.api.export import export
lazy from clew.api.generate import generate
lazy from clew.api.inspect import Inspection, inspect
lazy from clew.api.learn import learn
lazy from clew.api.plans import plans
lazy from clew.api.record import Recording, record
lazy from clew.api.report import report
lazy from clew.api.reproduce import reproduce
lazy from clew.api.solution import Solution
lazy from clew.api.solve import solve
lazy from clew.core.controller import Controller
lazy from clew.core.rule_table import RuleTable
lazy from clew.core.spaces import ABANDON, CONTINUES, GOAL, TERMINATED, TIMED_OUT
lazy from clew.envs.arrays import from_arrays
lazy from clew.envs.door_changes import change_doors
lazy from clew.envs.world import World
lazy from clew.errors import InputError, Interrupted, PoorControllerWarning
lazy from clew.io.load import load_world
lazy from clew.navigation.pilot import Pilot
lazy from clew.planning.base import Solved, Solver

__all__ = [
    "ABANDON",
    "CONTINUES",
    "GOAL",
    "TERMINATED",
    "TIMED_OUT",
    "Brief",
    "Comparison",
    "Controller",
    "Evaluation",
    "Explanation",
    "InputError",
    "Inspection",
    "Interrupted",
    "Learner",
    "Pilot",
    "PoorControllerWarning",
    "Recording",
    "RuleTable",
    "Solution",
    "Solved",
    "Solver",
    "Sweep",
    "World",
    "change_doors",
    "compare",
    "evaluate",
    "explain",
    "export",
    "from_arrays",
    "generate",
    "inspect",
    "learn",
    "load_world",
    "plans",
    "record",
    "report",
    "reproduce",
    "solve",
]
