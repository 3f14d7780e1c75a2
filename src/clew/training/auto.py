"""The `auto` learner, which selects a learner that suits the world."""

from clew.envs.world import World
from clew.training.backends.base import LearnerChoice
from clew.training.backends.factory import create_backend


def choose_learner(world: World) -> LearnerChoice:
    if world.prior_knowledge.rules is not None or world.options.believe or world.options.block:
        return LearnerChoice("pilot", "the rules or the believed map may differ from the world")
    return create_backend(world.tasks[-1]).default_learner
