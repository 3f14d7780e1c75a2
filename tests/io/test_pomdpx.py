"""The POMDPX reader, on a model with a known value and on invalid files."""

import pickle
from pathlib import Path

import pytest

import clew
from clew.envs.options import WorldOptions
from clew.io.pomdpx import factor_tables, flattening
from clew.io.pomdpx.parser import parse_pomdpx
from clew.io.pomdpx.reader import read_pomdpx

TIGER_VALUE = 19.3714
LISTEN_TWICE = """clew controller text 1

features:
    sound: categorical (left, right) or absent

node even:
    if sound == left: listen -> left
    elif sound == right: listen -> right
    else: listen

node left:
    if sound == left: open_right -> opened
    else: listen -> even

node right:
    if sound == right: open_left -> opened
    else: listen -> even

node opened:
    listen -> even
"""


def format_factor(variable, parents, *entries, tag="CondProb"):
    table = "ProbTable" if tag == "CondProb" else "ValueTable"
    body = "".join(
        f"<Entry><Instance>{instance}</Instance><{table}>{numbers}</{table}></Entry>"
        for instance, numbers in entries
    )
    return f"<{tag}><Var>{variable}</Var><Parent>{parents}</Parent><Parameter>{body}</Parameter></{tag}>"


TIGER = f"""<?xml version="1.0" encoding="ISO-8859-1"?>
<pomdpx version="1.0">
<Description>Derrière
  la porte</Description>
<Discount>0.95</Discount>
<Variable>
  <StateVar vnamePrev="tiger_0" vnameCurr="tiger_1"><ValueEnum>west east</ValueEnum></StateVar>
  <ObsVar vname="sound"><ValueEnum>left right</ValueEnum></ObsVar>
  <ActionVar vname="act"><ValueEnum>listen open_left open_right</ValueEnum></ActionVar>
  <RewardVar vname="gain"/>
</Variable>
<InitialStateBelief>{format_factor("tiger_0", "null", ("-", "uniform"))}</InitialStateBelief>
<StateTransitionFunction>
  {format_factor("tiger_1", "act tiger_0", ("* * *", "0.5"), ("listen - -", "identity"))}
</StateTransitionFunction>
<ObsFunction>
  {format_factor("sound", "act tiger_1", ("* * -", "uniform"), ("listen - -", "0.85 0.15 0.15 0.85"))}
</ObsFunction>
<RewardFunction>
  {format_factor("gain", "act tiger_0", ("- -", "-1 -1 -100 10 10 -100"), tag="Func")}
</RewardFunction>
</pomdpx>"""


def read_document(text, **options):
    path = Path("model.pomdpx")
    path.write_text(text, encoding="latin-1")
    return read_pomdpx(path, WorldOptions(**options))


def format_independent_variables(count, size, initial, transition, observed="false"):
    """Return a model of `count` identical variables. `initial` and `transition` are their only entries."""
    names = [f"x{index}" for index in range(count)]
    declarations = "".join(
        f'<StateVar vnamePrev="{name}_0" vnameCurr="{name}_1" fullyObs="{observed}">'
        f"<NumValues>{size}</NumValues></StateVar>"
        for name in names
    )
    beliefs = "".join(format_factor(f"{name}_0", "null", initial) for name in names)
    transitions = "".join(format_factor(f"{name}_1", f"{name}_0", transition) for name in names)
    return f"""<pomdpx><Discount>0.5</Discount>
    <Variable>{declarations}<ActionVar vname="act"><NumValues>2</NumValues></ActionVar>
    <RewardVar vname="gain"/></Variable>
    <InitialStateBelief>{beliefs}</InitialStateBelief>
    <StateTransitionFunction>{transitions}</StateTransitionFunction>
    <RewardFunction>{format_factor("gain", "act", ("a1", "1"), tag="Func")}</RewardFunction></pomdpx>"""


def test_optimal_tiger_controller_has_published_value():
    Path("controller.txt").write_text(LISTEN_TWICE)
    score = clew.evaluate("controller.txt", read_document(TIGER))
    assert score.value == pytest.approx(TIGER_VALUE, abs=1e-4)


def test_plan_finds_published_tiger_value():
    assert clew.learn(read_document(TIGER)).value == pytest.approx(TIGER_VALUE, abs=1e-2)


def test_variables_become_features():
    world = pickle.loads(pickle.dumps(read_document(TIGER)))  # As for a worker process.
    assert list(world.spaces.observations) == ["nothing", "sound=left", "sound=right"]
    assert world.spaces.features.features[0].is_optional
    assert [world.get_state_name(state) for state in range(2)] == ["tiger=west", "tiger=east"]
    assert world.description == "Derrière la porte"


def test_colliding_short_name_falls_back_to_current_name():
    world = read_document(TIGER.replace("sound", "tiger"))
    assert world.get_state_name(0) == "tiger_1=west"


def test_default_namespace_is_ignored():
    world = read_document(TIGER.replace("<pomdpx ", '<pomdpx xmlns="urn:pomdpx" '))
    assert world.digest == read_document(TIGER).digest


def test_discount_of_one_needs_step_limit():
    text = TIGER.replace("0.95", "1")
    with pytest.raises(clew.InputError, match="Pass --max-steps"):
        read_document(text).validate_solvable()
    always_listen = clew.Controller([{"*": ("listen", 0)}])
    assert clew.evaluate(always_listen, read_document(text, max_steps=7)).value == pytest.approx(-7)
    assert clew.evaluate(always_listen, read_document(text, discount=0.5)).value == pytest.approx(-2)


def test_only_reachable_states_are_built():
    world = read_document(format_independent_variables(4, 20_000, ("s7", "1"), ("- -", "identity"), "true"))
    assert world.tasks[0].model.states == 1
    assert list(world.spaces.observations) == ["x0=7,x1=7,x2=7,x3=7"]
    assert world.spaces.actions == ("a0", "a1")


def test_parser_does_not_enumerate_states():
    model = parse_pomdpx(format_independent_variables(200, 10, ("-", "uniform"), ("* *", "0.1")).encode())
    assert len(model.step_factors) == 200


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</pomdpx>", "", "not valid XML: no element found: line"),
        ("ISO-8859-1", "unknown", "not valid XML: unknown encoding"),
        ("pomdpx", "html", "root element must be <pomdpx>"),
        ("<Discount>0.95</Discount>", "", "must have one <Discount>; got 0"),
        ("0.95", "0,95", "<Discount> must be a number"),
        ("0.95", "1.5", "<Discount> must be a number"),
        ("<RewardVar", "<TerminalStateRewardVar", "<TerminalStateRewardVar> is not supported"),
        ('<RewardVar vname="gain"/>', "", "one <RewardVar>"),
        ('vnameCurr="tiger_1"', "", "<StateVar> must have the attribute vnameCurr"),
        ('"tiger_1"', '"tiger_1" fullyObs="yes"', "fullyObs must be true or false"),
        ('vname="sound"', 'vname="act"', "<Variable> has duplicate names: act"),
        ("west east", "west west", "<ValueEnum> has duplicate names: west"),
        ("west east", "west *", "neither `\\*` nor `-`"),
        ("<ValueEnum>west east</ValueEnum>", "", "<StateVar> tiger_0 must have one <ValueEnum>"),
        ("<ValueEnum>west east</ValueEnum>", "<NumValues>9999999999</NumValues>", "from 1 to 5,000,000"),
        ("<Parameter>", '<Parameter type="DD">', "tiger_0: .* decision diagram, which is not supported"),
        ("<Parameter>", "<Parameter><DAG/>", "<DAG> is not supported in <Parameter>"),
        ("<Var>tiger_0", "<Var>tiger_0 tiger_1", "joint table is not supported"),
        ("<Var>tiger_1", "<Var>tiger_0", "<StateTransitionFunction>.*Unknown <Var> 'tiger_0'"),
        ("act tiger_1", "act tigre_1", "for sound: Unknown <Parent> 'tigre_1'"),
        ("act tiger_1", "act act", "<Parent> has duplicate names"),
        ("act tiger_1", "act sound", "<ObsFunction>: the parents form a cycle"),
        ("</Variable>", '<ObsVar vname="x"><NumValues>2</NumValues></ObsVar></Variable>', "for x; got 0"),
        ("* * *", "* *", "<Entry> 1 .*must have 3 values, for `act tiger_0 tiger_1`; got 2"),
        ("listen - -", "lisen - -", "<Entry> 2 \\(lisen - -\\): Unknown act value 'lisen'"),
        ("listen - -", "listen * -", "`identity` needs `-`"),
        ("0.85 0.15 0.15 0.85", "0.85 0.15", "4 in all; got 2"),
        ("0.85 0.15 0.15 0.85", "0,85 0,15 0,15 0,85", "<ProbTable> must have numbers: .*'0,85'"),
        ("0.85 0.15 0.15 0.85", "1.5 -0.5 0 1", "negative or not a number"),
        (
            "0.15 0.85<",
            "0.15 0.8<",
            "for sound: the probabilities given act=listen, tiger_1=east sum to 0.95",
        ),
        ("* * *", "open_left * *", "given act=open_right, tiger_0=west sum to 0,"),
        ("-100", "inf", "<Func> for gain: .*infinite"),
        ("ValueTable", "ProbTable", "<ProbTable> is not supported in <Entry>"),
    ],
)
def test_invalid_document_error_names_element(old, new, message):
    assert old in TIGER
    with pytest.raises(clew.InputError, match=f"^model.pomdpx: .*{message}"):
        read_document(TIGER.replace(old, new))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, 3, ("s3", "1"), ("- -", "identity")), "x0_0 has the values s0 to s2; got 's3'"),
        ((63, 2, ("s0", "1"), ("- -", "identity")), "the states have over 2⁶² combinations"),
        ((40, 2, ("-", "uniform"), ("- -", "identity")), "<InitialStateBelief> has over 5,000,000 outcomes"),
        ((40, 2, ("s0", "1"), ("* -", "uniform")), "one state has over 5,000,000 outcomes"),
        ((14, 2, ("s0", "1"), ("* -", "uniform")), "about 537,000,000 transitions"),
    ],
)
def test_out_of_range_model_is_refused(arguments, message):
    with pytest.raises(clew.InputError, match=message):
        read_document(format_independent_variables(*arguments))


@pytest.mark.parametrize(
    ("module", "limit", "value", "message"),
    [
        (factor_tables, "MAX_ROW_COUNT", 18, "its parents have 6 combinations"),
        (factor_tables, "MAX_PROBABILITY_COUNT", 5, "for sound: it has over 5 nonzero probabilities"),
        (flattening, "MAX_ACTION_COUNT", 2, "there are 3 actions"),
        (flattening, "MAX_STATE_COUNT", 1, "over 1 reachable states"),
        (flattening, "MAX_STATE_ACTION_COUNT", 8, "over 2 reachable observations"),
        (flattening, "MAX_OUTCOME_COUNT", 19, "over 19 transitions"),
    ],
)
def test_each_limit_is_enforced(monkeypatch, module, limit, value, message):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(clew.InputError, match=message):
        read_document(TIGER)


def test_oversized_batch_is_split(monkeypatch):
    text = format_independent_variables(3, 2, ("s0", "1"), ("* -", "0.25 0.75"))
    expected = read_document(text).digest
    monkeypatch.setattr(flattening, "MAX_BATCH_OUTCOME_COUNT", 16)
    assert read_document(text).digest == expected


def test_only_numeric_action_names_are_marked_as_strings():
    numbered = TIGER.replace("listen", "0").replace("open_left", "1").replace("open_right", "2")
    assert read_document(numbered).has_string_actions
    assert not read_document(TIGER).has_string_actions


def test_suffix_selects_pomdpx_reader():
    expected = read_document(TIGER, max_steps=5).digest
    assert clew.load_world("model.pomdpx", max_steps=5).digest == expected
