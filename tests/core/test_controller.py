"""The controller file, and the exported forms of a controller."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import clew

NAMES_WITH_SPECIAL_CHARACTERS = ['a"b\\', "*/ #error ??/", "é\n<b>&amp;", "'''", "a-b", "a_b"]
WALL_SENSOR_CONTROLLER = clew.Controller(
    [
        {"0011": ("north", 0), "0101": ("north", 0), "1000": ("south", 1)},
        {"0101": ("south", 1), "*": ("east", 0)},
    ]
)
SPECIAL_NAMES_CONTROLLER = clew.Controller(
    [
        {
            name: (NAMES_WITH_SPECIAL_CHARACTERS[index - 1], index % 2)
            for index, name in enumerate(NAMES_WITH_SPECIAL_CHARACTERS)
        },
        {"*": ("x", 0)},
    ]
)
WILDCARD_CONTROLLER = clew.Controller([{"*": ("east", 0)}])


def run_controller(controller, observations):
    """Return the action for each observation. A missing rule gives None, and keeps the node."""
    node = 0
    actions = []
    for observation in observations:
        action, node = controller.rule(node, observation) or (None, node)
        actions.append(action)
    return actions


def sample_observations(controller):
    """Sample from the controller's observations, and one that it has no rule for."""
    return np.random.default_rng(0).choice([*controller.observations, "1111"], 60).tolist()


@pytest.mark.parametrize("controller", [WALL_SENSOR_CONTROLLER, SPECIAL_NAMES_CONTROLLER])
def test_save_round_trips_and_does_not_overwrite(controller):
    controller.save("c.json")
    assert clew.Controller.load("c.json") == controller
    with pytest.raises(clew.InputError, match="already exists"):
        controller.save("c.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{\n,", "line 2"),
        ("[]", "not a controller file"),
        ('{"format": "clew-controller", "version": 3}', "versions 1 and 2 .* not 3"),
        ('{"format": "clew-controller", "version": 1, "nodes": []}', "at least one node"),
        (
            '{"format": "clew-controller", "version": 1, "nodes": [{"*": ["a", 1]}]}',
            "node 1, which does not exist",
        ),
        ('{"format": "clew-controller", "version": 1, "nodes": [{"*": "a"}]}', r"nodes\[0\]"),
        (
            '{"format": "clew-controller", "version": 1, "nodes": [{"*": ["a", 0], "*": ["b", 0]}]}',
            "given twice",
        ),
    ],
)
def test_load_rejects_invalid_file(text, message):
    Path("c.json").write_text(text)
    with pytest.raises(clew.InputError, match=message):
        clew.Controller.load("c.json")


@pytest.mark.parametrize(
    "controller", [WALL_SENSOR_CONTROLLER, SPECIAL_NAMES_CONTROLLER, WILDCARD_CONTROLLER]
)
def test_exported_python_matches_controller(controller):
    namespace = {}
    exec(clew.export(controller, "python"), namespace)
    exported = namespace["Controller"]()
    observations = sample_observations(controller)
    actions = [exported.act(observation) for observation in observations]
    assert actions == run_controller(controller, observations)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize(
    ("controller", "uses_wall_bits"),
    [
        (WALL_SENSOR_CONTROLLER, True),
        (WALL_SENSOR_CONTROLLER, False),
        (SPECIAL_NAMES_CONTROLLER, False),
        (WILDCARD_CONTROLLER, True),
    ],
)
def test_exported_c_matches_controller(controller, uses_wall_bits):
    observations = sample_observations(controller)
    read_expression = (
        "bot_walls(v[i][0] - '0', v[i][1] - '0', v[i][2] - '0', v[i][3] - '0')"
        if uses_wall_bits
        else "bot_observation(v[i])"
    )
    clew.export(controller, "c", out="bot.h", prefix="bot")
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "bot.h"\n'
        "int main(int n, char **v) { bot_controller c; bot_reset(&c);\n"
        f'for (int i = 1; i < n; i++) printf("%s|", bot_action_name(bot_act(&c, {read_expression})));\n'
        "return 0; }\n"
    )
    subprocess.run(["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "main.c"], check=True)
    printed_actions = subprocess.check_output(["./a.out", *observations]).decode().split("|")[:-1]
    assert printed_actions == [action or "" for action in run_controller(controller, observations)]


def test_dot_export_groups_rules_by_node_pair():
    source = clew.export(WALL_SENSOR_CONTROLLER, "dot")
    assert '0 -> 0 [label="0011 0101 → north\\l"]' in source
    assert '1 -> 0 [label="* → east\\l"]' in source


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_dot_export_escapes_special_characters():
    source = clew.export(SPECIAL_NAMES_CONTROLLER, "dot")
    graph = json.loads(subprocess.check_output(["dot", "-Tjson"], input=source.encode()))
    labels = " ".join(part.get("text", "") for edge in graph["edges"] for part in edge.get("_ldraw_", []))
    assert all(line in labels for name in NAMES_WITH_SPECIAL_CHARACTERS for line in name.splitlines())
