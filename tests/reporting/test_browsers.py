"""End-to-end tests of the HTML pages, in Chromium and Firefox."""

import itertools
import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import pytest
from explained_models import CROSSING_PROPERTY, create_crossing_controller, load_crossing
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait
from support import TIGER_POMDP

import clew
from clew.core.conditions import Threshold
from clew.core.tree import Branch, Leaf
from clew.display.page import render_template
from clew.reporting.replay import build_replay

MARKUP_NAME = "</script><script>window.ran = 1</script>$\\x$"
DIMMED_COLOR = "#d8dce3"


@pytest.fixture(scope="module")
def page_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pages")
    with chdir(directory):
        Path("line.txt").write_text("S..\n##G")
        Path("e.toml").write_text(
            f"""seeds = 2
            episodes = 200
            worlds = [{{world = "line.txt", name = '{MARKUP_NAME}'}}, "doors"]
            [[learners]]
            learner = "q-learning"
            worlds = ['{MARKUP_NAME}']
            set = {{alpha = [0.1, 0.3, 0.5, 0.7, 0.9], epsilon = [0.05, 0.1]}}
            [[learners]]
            learner = "pilot"
            worlds = ["doors"]"""
        )
        clew.report(clew.compare("e.toml", out="sweep").folder)
        clew.reproduce("gdq", seeds=1, out="claims")
        clew.solve("line.txt", moves="turns", out="turns")
    return directory


def find_element(parent, selector):
    return parent.find_element("css selector", selector)


def find_elements(parent, selector):
    return parent.find_elements("css selector", selector)


def read_status(browser):
    return [find_element(browser, f"#{name}").text for name in ("step", "observation", "node", "rule")]


def test_replay_steps_and_restores_position_after_navigation(browser, page_directory):
    browser.get((page_directory / "sweep/report.html").as_uri())
    assert find_element(browser, "h2").text == MARKUP_NAME
    assert browser.execute_script("return !window.ran && !performance.getEntriesByType('resource').length")
    assert read_status(browser) == ["0 of 3", "1011", "0", "east, then node 0"]
    assert find_element(browser, "#observation-description").text == "(walls: north, south, west)"
    find_element(browser, "#next").click()
    find_element(browser, "#next").send_keys(Keys.RIGHT)
    assert read_status(browser) == ["2 of 3", "1100", "0", "south, then node 0"]
    assert find_element(browser, "#rules tr.firing td").text == "1100"
    assert find_element(browser, "#rules td.firing").text == "south"
    assert find_element(browser, "#graph tspan.firing").text == "1100: south"

    options = find_elements(browser, "#replay-select option")
    index = next(
        index for index, option in enumerate(options) if option.text.startswith("pilot in doors, task 2")
    )
    Select(find_element(browser, "#replay-select")).select_by_index(index)
    find_element(browser, "#replay-select").send_keys(Keys.RIGHT)
    selected_status = read_status(browser)
    assert selected_status[0].startswith("1 of")
    assert len(find_elements(browser, "#rules tr")) >= 90

    def navigate_away_and_back():
        browser.get((page_directory / "turns/replay.html").as_uri())
        browser.back()

    for reload_page in (browser.refresh, navigate_away_and_back):
        reload_page()
        assert Select(find_element(browser, "#replay-select")).first_selected_option.text.startswith(
            "pilot in doors, task 2"
        )
        assert read_status(browser) == selected_status


def test_sweep_report_supports_sorting_selection_and_smoothing(browser, page_directory):
    browser.get((page_directory / "sweep/report.html").as_uri())
    table = find_element(browser, ".metrics")
    find_elements(table, "th button")[6].click()
    regrets = [float(cell.get_attribute("data-number")) for cell in find_elements(table, "td:nth-child(7)")]
    assert regrets == sorted(regrets) != regrets[::-1]
    assert "best" in find_element(table, "td:nth-child(7)").get_attribute("class")
    assert [title.text for title in find_elements(browser, ".parameters .xtitle")] == [
        "alpha of q-learning",
        "epsilon of q-learning",
    ]
    assert len(find_elements(find_element(browser, ".path-lengths"), "option")) == 10

    def read_mean_traces():
        return browser.execute_script(
            "return document.querySelector('.curves').data"
            ".filter(trace => trace.name).map(trace => ({color: trace.line.color, y: trace.y}))"
        )

    raw_traces = read_mean_traces()
    find_elements(table, "td:first-child")[-1].click()
    find_element(browser, ".smoothing").send_keys(Keys.END)
    smoothed_traces = read_mean_traces()
    # Two of the ten curves are selected: the clicked one, and the one with the best value.
    assert [trace["color"] for trace in smoothed_traces].count(DIMMED_COLOR) == 8
    assert min(smoothed_traces[0]["y"]) > min(raw_traces[0]["y"])


def test_solution_page_shows_heading_and_sensed_walls(browser, page_directory):
    browser.get((page_directory / "turns/replay.html").as_uri())
    find_element(browser, "#next").click()
    assert find_element(browser, "#true-state").text == "0,0,east"
    assert find_element(browser, "#observation-description").text == "(walls: left, right)"
    assert "rotate(90)" in find_element(browser, "#agent-overlay [transform]").get_attribute("transform")


def solve_tiger(directory):
    (directory / "tiger.POMDP").write_text(TIGER_POMDP)
    return clew.solve(directory / "tiger.POMDP", out=directory / "tiger")


def open_player(browser, directory, controller, world):
    replay = build_replay(controller, world, world.tasks[0], None)
    page = directory / "player.html"
    player = render_template("replay", replays=[replay | {"learner": "plan", "world": world.title}])
    page.write_text(render_template("page", name="player").replace("</body>", player))
    browser.get(page.as_uri())


def test_tree_highlights_the_path_that_fires(browser, tmp_path):
    world = load_crossing()
    open_player(browser, tmp_path, create_crossing_controller(world), world)
    assert [heading.text for heading in find_elements(browser, "#rules h3")] == ["Node 0 the start", "Node 1"]
    assert find_element(browser, "#rules tr.firing td").text == "if x <= 1:"
    assert find_element(browser, "#rule").text == "begin (go is not enabled), then node 0"
    for _ in range(3):
        find_element(browser, "#next").click()
    assert find_element(browser, "#observation").text == "started=true, x=2"
    assert find_element(browser, "#rules tr.rejected td").text == "if x <= 1:"
    assert find_element(browser, "#rules td.firing").text.split() == ["go", "→", "1"]


def test_nested_tests_are_left_aligned_and_indented(browser, tmp_path):
    world = load_crossing()
    inner = Branch(Threshold("x", "<=", 0), Leaf("go"), Leaf("wait"))
    tree = Branch(Threshold("x", "<=", 1), inner, Leaf("go"))
    open_player(browser, tmp_path, replace(create_crossing_controller(world), nodes=[tree]), world)
    outer, nested, _, last = browser.execute_script(
        """return [...document.querySelectorAll("#rules td:first-child")].map((cell) => {
            const range = document.createRange();
            range.selectNodeContents(cell);
            return range.getBoundingClientRect().left;
        })"""
    )
    assert outer == last < nested


def test_link_replays_each_way_of_failing(browser, tmp_path):
    load_crossing()
    browser.get(clew.solve("crossing.prism", property=CROSSING_PROPERTY, out=tmp_path / "out").page.as_uri())
    for link, expected in zip(
        find_elements(browser, ".endings a")[1:], ["crashed=true", "fuel=0"], strict=True
    ):
        link.click()
        WebDriverWait(browser, 5).until(lambda driver: read_status(driver)[0].startswith("0 of"))
        find_element(browser, "#slider").send_keys(Keys.END)
        assert expected in find_element(browser, "#true-state").text


def test_replay_shows_the_discounted_return_beside_the_plain_sum(browser, tmp_path):
    solution = solve_tiger(tmp_path)
    browser.get(solution.page.as_uri() + "#step=100")
    totals = [frame["earned"] for frame in solution.replay["frames"]]
    expected = sum(0.95**step * (totals[step + 1] - totals[step]) for step in range(100))
    text = find_element(browser, "#return").text
    assert float(text.split()[0]) == pytest.approx(expected, abs=1e-3)
    assert f"({totals[-1]:g} undiscounted)" in text


def test_graph_labels_cover_no_node_and_no_other_label(browser, tmp_path):
    browser.get(solve_tiger(tmp_path).page.as_uri())
    boxes = [
        element.rect for element in find_elements(browser, "#labels text, #nodes circle, #graph-caption")
    ]
    assert len(find_elements(browser, "#labels text")) == len(
        find_elements(browser, "#edges path:not(.rare)")
    )
    for left, right in itertools.combinations(boxes, 2):
        assert any(
            left[start] + left[size] <= right[start] or right[start] + right[size] <= left[start]
            for start, size in (("x", "width"), ("y", "height"))
        )


@pytest.mark.parametrize("button", ["#back", "#next"])
def test_stepping_pauses_playback(browser, tmp_path, button):
    browser.get(solve_tiger(tmp_path).page.as_uri())
    find_element(browser, "#play").click()
    assert find_element(browser, "#play").text == "Pause"
    find_element(browser, button).click()
    assert find_element(browser, "#play").text == "Play"


def test_arrow_keys_step_only_a_visible_replay(browser, page_directory):
    browser.get("about:blank")
    browser.get((page_directory / "sweep/report.html").as_uri())
    webdriver.ActionChains(browser).send_keys(Keys.RIGHT).perform()
    assert read_status(browser)[0].startswith("0 of")
    browser.execute_script("document.getElementById('player').scrollIntoView()")
    webdriver.ActionChains(browser).send_keys(Keys.RIGHT).perform()
    assert read_status(browser)[0].startswith("1 of")


def test_claims_table_fits_phone_width(browser, page_directory):
    frame = page_directory / "phone.html"  # No browser makes its window this narrow.
    frame.write_text('<iframe src="claims/report.html" width="375" height="700"></iframe>')
    browser.get(frame.as_uri())
    browser.switch_to.frame(0)
    verdict = find_element(browser, ".claims td:last-child").rect
    assert verdict["x"] + verdict["width"] <= 375
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 375


def test_replay_works_for_results_of_earlier_release(browser, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released/dc795fe/results", tmp_path / "old")
    browser.get(clew.report(tmp_path / "old").page.as_uri())
    find_element(browser, "#next").click()
    assert read_status(browser)[0].startswith("1 of")


def test_long_tree_collapses_rare_rules_and_scrolls_to_the_current_node(browser, tmp_path):
    world = load_crossing()
    replay = build_replay(create_crossing_controller(world), world, world.tasks[0], None)

    def create_line(index, share):
        path = "0" * index + "1"
        return {"depth": 0, "test": f"if x == {index}:", "path": path, "rule": ["go", 0], "share": share}

    # The first step fires the last of node 0's 60 common rules. The second fires one of its 20 rare rules.
    lines = [create_line(index, 0.0001 if index < 20 else 0.01) for index in range(80)]
    replay["frames"][0]["path"] = lines[-1]["path"]
    replay["frames"][1]["path"] = lines[0]["path"]
    replay |= {"trees": [lines, lines], "method": "exact", "learner": "plan", "world": "crossing"}
    page = tmp_path / "long.html"
    page.write_text(
        render_template("page", name="long").replace("</body>", render_template("replay", replays=[replay]))
    )
    browser.get(page.as_uri())
    container, heading, row, next_heading = browser.execute_script(
        """return ["#rules", "#rules h3", "tr.firing", "#rules section + section h3"]
            .map((selector) => document.querySelector(selector).getBoundingClientRect().toJSON())"""
    )
    assert container["top"] - 1 <= heading["top"] < row["top"] < row["bottom"] <= container["bottom"]
    assert next_heading["top"] > container["top"] + 0.8 * container["height"]

    def count_hidden_rows():
        return browser.execute_script(
            """return [...document.querySelectorAll("#rules section:first-child tr")]
                .filter((row) => getComputedStyle(row).display === "none").length"""
        )

    find_element(browser, "#next").click()
    assert find_element(browser, "tr.firing td").text == "if x == 0:"
    assert count_hidden_rows() == 19
    find_element(browser, ".expander button").send_keys(Keys.ENTER)
    assert count_hidden_rows() == 0
