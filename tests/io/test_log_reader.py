"""Reading logs as people save them, and writing logs that survive a spreadsheet."""

import csv
import io
import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from support import run_cli

import clew

HEADER = "episode,observation,action,reward,next_observation,terminated,truncated\n"
TWO_STEP_LOG = HEADER + "0,a,go,-0.5,b,False,False\n0,b,go,2,c,True,False\n"
NUMERIC_ROWS = [(0, 0, 1, -1, 10, 0, 0), (0, 10, 0, 10, 100, 1, 0), (1, 0, 0, -1, 100, 0, 0)]
NUMERIC_ROWS += [(1, 100, 1, -1, 10, 0, 0), (1, 10, 0, 10, 100, 1, 0)]
NUMERIC_FRAME = pd.DataFrame(NUMERIC_ROWS, columns=HEADER.strip().split(","))
NUMERIC_STEPS = [
    [("0", "1", -1), ("10", "0", 10), clew.TERMINATED],
    [("0", "0", -1), ("100", "1", -1), ("10", "0", 10), clew.TERMINATED],
]


def load_dataset(source, **options):
    if isinstance(source, str):
        Path("log.csv").write_text(source, newline="")
        source = "log.csv"
    return clew.load_world(source, **options).tasks[0].dynamics


def list_episodes(source, **options):
    """Return each episode as its (observation, action, reward) steps, followed by its ending."""
    episodes = load_dataset(source, **options).episodes
    spaces = episodes.spaces
    return [
        [
            (
                spaces.observations[episodes.observation[row - 1]],
                spaces.actions[episodes.action[row]],
                episodes.reward[row],
            )
            for row in rows[1:]
        ]
        + [episodes.ending[rows[-1]]]
        for rows in np.split(np.arange(len(episodes.action)), np.flatnonzero(episodes.is_start)[1:])
    ]


def format_with_savetxt(frame):
    text = io.StringIO()
    np.savetxt(text, frame, delimiter=",", header=",".join(frame))
    return text.getvalue()


def blank_last_observations(frame):
    return frame.assign(next_observation=frame.next_observation.where(frame.terminated == 0))


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.astype(float),
        lambda frame: frame.astype({"observation": "category", "terminated": bool}).set_index("episode"),
        lambda frame: pa.table(frame),
        lambda frame: frame.to_csv(),
        lambda frame: "Trial of 3 May; reward in euros\n\n" + frame.to_csv(sep=";", index=False),
        blank_last_observations,
        lambda frame: blank_last_observations(frame).to_csv(),
        lambda frame: blank_last_observations(frame).to_csv(na_rep="NA", quoting=csv.QUOTE_NONNUMERIC),
        lambda frame: frame.drop(columns=["next_observation", "truncated"]).to_csv(),
        lambda frame: frame.iloc[:, :6].to_csv(
            header=["episode", "state", "action", "reward", "next_state", "done"]
        ),
        lambda frame: frame.assign(state=7, next_state=8).drop(columns="next_observation").to_csv(),
        lambda frame: frame.iloc[[0, 2, 3, 1, 4]].to_csv(),
        format_with_savetxt,
    ],
)
def test_form_of_log_does_not_change_its_episodes(convert):
    assert list_episodes(convert(NUMERIC_FRAME)) == NUMERIC_STEPS


def test_parquet_directory_is_one_log_in_numeric_file_order():
    for episode, name, rows in [(0, "part-0", [0, 1]), (1, "part-2", [2, 3]), (1, "part-10", [4])]:
        path = Path(f"log.parquet/episode={episode}/{name}.parquet")
        path.parent.mkdir(parents=True, exist_ok=True)
        NUMERIC_FRAME.iloc[rows].drop(columns="episode").to_parquet(path, index=False)
    Path("log.parquet/_SUCCESS").touch()
    assert list_episodes(Path("log.parquet")) == NUMERIC_STEPS


def test_parquet_with_uuid_and_tensor_columns_is_read():
    table = pa.table(NUMERIC_FRAME.drop(columns=["episode", "observation", "next_observation"]))
    identifiers = [uuid.UUID(int=2**127 + episode).bytes for episode in NUMERIC_FRAME.episode]
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(20).reshape(5, 2, 2))
    table = table.append_column("episode", pa.array(identifiers, pa.uuid())).append_column(
        "observation", tensors
    )
    pyarrow.parquet.write_table(table, "log.parquet")
    assert list_episodes(Path("log.parquet"))[0] == [
        ("[[0,1],[2,3]]", "1", -1),
        ("[[4,5],[6,7]]", "0", 10),
        clew.TERMINATED,
    ]


@pytest.mark.parametrize(
    ("delimiter", "cells", "options", "expected"),
    [
        (",", ["-1", "1,000"], {"decimal": "point"}, [-1, 1000]),
        (",", ["-1", "1,000"], {"decimal": "comma"}, [-1, 1]),
        (",", ["-0.5", "1,099"], {}, [-0.5, 1099]),
        (",", ["1,000,000", "1,000"], {}, [1e6, 1000]),
        (",", ["1.000", "2.500"], {}, [1, 2.5]),
        (",", ["0,125", "1,000"], {}, [0.125, 1]),
        (";", ["1.234,5", "1.000"], {}, [1234.5, 1000]),
        (";", ["1 000", "1e+05"], {}, [1000, 1e5]),
    ],
)
def test_numbers_are_read_with_the_only_separator_that_fits(delimiter, cells, options, expected):
    text = pd.DataFrame({"episode": 0, "observation": "a", "action": "go", "reward": cells}).to_csv(
        sep=delimiter
    )
    assert load_dataset(text, **options).episodes.reward[1:].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TWO_STEP_LOG.replace("reward", "score"), "row 1: the column 'reward' is missing"),
        (
            "s,a,r,sp\n0,1,-1,2\n",
            "columns 'episode', 'observation', 'action', 'reward' are missing.*'sp'.*--column",
        ),
        (TWO_STEP_LOG.replace("truncated", "reward"), "'reward' is duplicated"),
        (TWO_STEP_LOG.replace("0,b,go", "0,c,go"), "row 3: episode 0 is broken.*row 2 led to 'b'"),
        (TWO_STEP_LOG + "0,c,go,0,a,False,False\n", "row 4: episode 0 continues, but it ended in row 3"),
        (TWO_STEP_LOG.replace("-0.5", "nan"), "row 2: reward is 'nan'"),
        (TWO_STEP_LOG.replace("True", "maybe"), "row 3: terminated is 'maybe'"),
        (TWO_STEP_LOG.replace("0,b,go", "0,b,"), "row 3: action is ''"),
        (
            '"episode","observation","action","reward"\n1,"a",NA,1\n',
            "row 2: action is 'NA', which is a missing",
        ),
        (TWO_STEP_LOG + "1,a\n", "Row #4"),
        (
            HEADER + '0,a,go,"1,000",b,1,0\n',
            "row 2: .* 1000 with --decimal point, and 1 with --decimal comma",
        ),
        (HEADER.replace(",", ";") + "0;a;go;1.000;b;1;0\n", "1 with --decimal point, and 1000 with"),
        (
            "episode,observation,action,reward,clew_log_version\n0,a,go,1,3\n",
            "not a version that this clew reads",
        ),
        (
            "episode,time,observation,action,reward\n0,2,a,go,1\n0,1,b,go,1\n",
            "--column time=time.*--column time= ",
        ),
        (HEADER, "no steps"),
    ],
)
def test_invalid_log_raises_error_that_names_the_cause(text, message):
    with pytest.raises(clew.InputError, match=message):
        load_dataset(text)


@pytest.mark.parametrize("name", ["0011", "10", "1,0", "(2, 0)", "NA", "'0011", "1.50", "None"])
def test_name_in_version_1_log_is_not_rewritten(name):
    assert list_episodes(TWO_STEP_LOG.replace(",a,", f',"{name}",'))[0][0] == (name, "go", -0.5)


def test_recorded_names_survive_type_inference():
    for name in ["0011", "1.0", "1e5", "TRUE", "NA", "=1+1", "'a", " a ", "-07", "12345678901234567890"]:
        world = clew.from_arrays(
            [np.eye(1)], rewards=np.zeros((1, 1)), start=0, actions=[name], observations=[name]
        )
        clew.record(world, steps=1, out="recorded.csv", force=True)
        assert not Path("recorded.csv").read_text().splitlines()[1].startswith("0,=")
        frame = pd.read_csv("recorded.csv")
        assert list_episodes(frame.to_csv())[0][0] == list_episodes(frame)[0][0] == (name, name, 0)


def test_parquet_and_csv_recordings_are_equal():
    for name in ("log.csv", "log.parquet"):
        result = run_cli("record", "small", "--steps", 300, "--out", name, "--json")
        assert json.loads(result.stdout)["steps"] == 300
    assert list_episodes(Path("log.parquet")) == list_episodes(Path("log.csv"))


def test_recorded_action_probabilities_match_frequencies():
    controller = clew.Controller([{"*": ("north", 0)}])
    clew.record("small", steps=4000, out="log.csv", controller=controller, noise=0.4)
    frame = pd.read_csv("log.csv")
    for _, group in frame.groupby("action"):
        assert group.action_probability.tolist() == pytest.approx([len(group) / 4000] * len(group), abs=0.025)


def test_longest_episode_is_the_horizon():
    rows = [
        f"{length},a,go,1,a,0,{int(step == length - 1)}\n"
        for length in range(8, 13)
        for step in range(length)
    ]
    assert load_dataset(HEADER + "".join(rows)).objective.step_limit == 12
    assert load_dataset(HEADER + "".join(rows), max_steps=30).objective.step_limit == 30


@pytest.mark.parametrize(
    ("text", "options", "ending"),
    [
        (TWO_STEP_LOG, {}, clew.TERMINATED),
        (TWO_STEP_LOG, {"success": "positive"}, clew.GOAL),
        (
            "episode,observation,action,reward,done,success\n0,a,go,1,FALSE,NA\n0,a,go,-1,TRUE,TRUE\n",
            {},
            clew.GOAL,
        ),
    ],
)
def test_success_is_defined_only_by_a_column_or_an_option(text, options, ending):
    assert list_episodes(text, **options)[0][-1] == ending
    assert load_dataset(text, **options).spaces.has_goal == (ending == clew.GOAL)


def test_done_at_the_step_limit_is_a_truncation():
    rows = [
        (episode, "a", "go", 1, step == length - 1)
        for episode, length in enumerate([2, 5, 5, 5])
        for step in range(length)
    ]
    frame = pd.DataFrame(rows, columns=["episode", "state", "action", "reward", "done"])
    assert [episode[-1] for episode in list_episodes(frame)] == [clew.TERMINATED, *[clew.TIMED_OUT] * 3]


def test_episodes_that_stop_after_a_penalty_need_episode_end():
    rows = [
        (length, "a", "go", -50 if step == length - 1 else 1)
        for length in range(2, 20)
        for step in range(length)
    ]
    frame = pd.DataFrame(rows, columns=["episode", "observation", "action", "reward"])
    with pytest.raises(clew.InputError, match=r"--episode-end terminated.*--episode-end truncated"):
        load_dataset(frame)
    assert list_episodes(frame, episode_end="terminated")[0][-1] == clew.TERMINATED


SENSOR_FRAME = pd.DataFrame(
    {
        "unit": ["P1", "P2", "P1"],
        "day": pd.to_datetime(["2026-01-10", "2026-01-01", "2026-01-09"]),
        "Heat": [2.5, None, 3.0],
        "alarm": [True, False, False],
        "load": ["high", "low", None],
        "starts": [3, 4, 5],
        "action": "run",
        "reward": [1, 2, 3],
    }
)
SENSOR_OPTIONS = {
    "columns": {"episode": "unit", "time": "day"},
    "features": ["Heat", "alarm", "load", "starts"],
}


@pytest.mark.parametrize(
    "source", [SENSOR_FRAME, SENSOR_FRAME.to_csv(), SENSOR_FRAME.to_csv(sep=";", decimal=",")]
)
def test_feature_columns_keep_their_types_and_are_sorted_by_time(source):
    assert list_episodes(source, **SENSOR_OPTIONS) == [
        [
            ("Heat=3.0,alarm=false,starts=5", "run", 3),
            ("Heat=2.5,alarm=true,load=high,starts=3", "run", 1),
            0,
        ],
        [("alarm=false,load=low,starts=4", "run", 2), 0],
    ]
    assert load_dataset(source, **SENSOR_OPTIONS).has_observation.tolist() == [True, True, False, True, False]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (
            SENSOR_FRAME.drop(columns=["day", "load", "action"]),
            r"'day' \(for time\), 'load' \(a feature\), 'action'",
        ),
        (SENSOR_FRAME.assign(day="2026-01-01"), "row 2: episode P1 has the day 2026-01-01 twice"),
        (SENSOR_FRAME.assign(Heat=["2.5", "#DIV/0!", "3.5"]).to_csv(), "row 3: Heat is '#DIV/0!'"),
        (SENSOR_FRAME.assign(day="01/02/2026"), "row 0: day is '01/02/2026'"),
        (SENSOR_FRAME.assign(load=[1, "a", 2.0]), "cannot read it as a log.*load"),
    ],
)
def test_invalid_frame_raises_error_that_names_the_cause(frame, message):
    with pytest.raises(clew.InputError, match=message):
        load_dataset(frame, **SENSOR_OPTIONS)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{}.25", {"observation": 39.25}),
        ("[{}.5,1]", {"observation[0]": 39.5, "observation[1]": 1}),
        ("x={}.5,on=true", {"x": 39.5, "on": True}),
        ("{}", None),
        ("{},100", None),
    ],
)
def test_observation_column_has_features_only_if_it_holds_real_numbers(template, expected):
    frame = pd.DataFrame(
        {"episode": 0, "observation": map(template.format, range(40)), "action": "a", "reward": 0}
    )
    features = load_dataset(frame.to_csv()).spaces.features
    assert (features and features.get_record(39)) == expected
