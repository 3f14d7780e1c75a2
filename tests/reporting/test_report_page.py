"""The controls of a report's page, by mouse, keyboard and touch."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import clew

ALPHAS = [0.5, 0.05, 0.1, 1e-05, 0.25]
EPSILONS = [0.3, 0.02]
DIMMED_COLOR = "#d8dce3"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("sweep")):
        parameters = {"alpha": ALPHAS, "epsilon": EPSILONS}
        comparison = clew.compare(
            "doors", "q-learning", seeds=3, episodes=600, parameters=parameters, out=Path("out").resolve()
        )
        clew.report(comparison.folder)
    return comparison


@pytest.fixture
def page(browser, sweep):
    browser.get("about:blank")
    browser.get((sweep.folder / "report.html").as_uri())
    return browser


def find_element(parent, selector):
    return parent.find_element("css selector", selector)


def find_elements(parent, selector):
    return parent.find_elements("css selector", selector)


def read_traces(page):
    """Return the color of each curve by its name, and the number of bands."""
    traces = page.execute_script(
        "return document.querySelector('.curves').data"
        ".map(trace => [trace.name ?? null, trace.line.color ?? null, trace.fill === 'tonexty'])"
    )
    return {name: color for name, color, _ in traces if name}, sum(is_band for *_, is_band in traces)


def list_colored_curves(page):
    return [name for name, color in read_traces(page)[0].items() if color != DIMMED_COLOR]


def press_keys(page, *keys):
    ActionChains(page).send_keys(*keys).perform()


def test_sweep_opens_with_best_setting_highlighted_and_explained(page, sweep):
    best = max(sweep.outcomes, key=lambda group: group.summary.value.point)
    assert best is not min(sweep.outcomes, key=lambda group: group.summary.regret.point)
    assert find_element(page, "li").text.startswith(f"{best.learner} has the best")
    assert list_colored_curves(page) == [best.learner]
    assert best.learner in find_element(page, ".highlight-status").text
    find_element(page, ".highlight-status button").click()
    assert len(list_colored_curves(page)) == len(sweep.outcomes)
    assert not find_element(page, ".highlight-status").is_displayed()


def test_names_sort_by_the_numbers_in_them(page):
    table = find_element(page, ".metrics")
    find_element(table, "th button").click()
    assert [cell.text for cell in find_elements(table, "td:first-child")] == [
        f"q-learning alpha={alpha} epsilon={epsilon}"
        for alpha in sorted(ALPHAS)
        for epsilon in sorted(EPSILONS)
    ]
    names = ["a x=-2", "a x=-0.5", "a x=1", "maze-2", "maze-10"]
    assert page.execute_script("return arguments[0].sort(compareNames)", names[::-1]) == names


def test_hidden_curve_has_no_band_after_rows_are_selected(page, sweep):
    find_element(page, ".highlight-status button").click()
    find_element(page, ".curves + .chart-legend input").click()
    for row in find_elements(page, "tr[data-group-index] td:first-child")[:2]:
        row.click()
    colors, band_count = read_traces(page)
    assert sweep.outcomes[0].learner not in colors
    assert (list_colored_curves(page), band_count) == ([sweep.outcomes[1].learner], 1)


def test_rows_and_legend_work_by_keyboard(page, sweep):
    find_element(page, ".highlight-status button").click()
    page.execute_script("document.querySelector('.metrics th:last-child button').focus()")
    press_keys(page, Keys.TAB, Keys.TAB, Keys.ENTER)
    assert list_colored_curves(page) == [sweep.outcomes[1].learner]
    assert page.switch_to.active_element.get_attribute("aria-pressed") == "true"

    page.execute_script("document.querySelector('.smoothing').focus()")
    checkbox = find_element(page, ".curves + .chart-legend input")
    for _ in range(12):  # Plotly's mode bar comes first.
        if page.switch_to.active_element != checkbox:
            press_keys(page, Keys.TAB)
    press_keys(page, Keys.SPACE)
    assert list(read_traces(page)[0]) == [group.learner for group in sweep.outcomes[1:]]


def test_link_and_address_select_a_replay(page, sweep):
    def wait_for_replay(text):
        select = Select(find_element(page, "#replay-select"))
        WebDriverWait(page, 10).until(lambda _: text in select.first_selected_option.text)

    group = sweep.outcomes[0]
    worst_seed = group.get_column("value")[:, 1].argmin()
    find_element(page, ".replay-index summary").click()
    find_element(page, ".replay-index tr:nth-child(2) td:last-child a").click()
    wait_for_replay(f"{group.learner} in doors, task 2, seed {worst_seed} (worst)")
    assert page.execute_script(
        "return document.querySelector('#replay-select').getBoundingClientRect().top < innerHeight"
    )
    page.execute_script("location.hash = '#replay=0'")
    wait_for_replay(f"{group.learner} in doors, task 1")


def test_first_column_keeps_its_heading_on_a_phone(browser, sweep):
    frame = sweep.folder / "phone.html"  # No browser makes its window this narrow.
    frame.write_text('<iframe src="report.html" width="375" height="700"></iframe>')
    browser.get(frame.as_uri())
    browser.switch_to.frame(0)
    scroll_left, heading_left, cell_left = browser.execute_script(
        """const container = document.querySelector(".scrollable");
        container.scrollLeft = 200;
        const getLeft = (tag) => container.querySelector(tag).getBoundingClientRect().left;
        return [container.scrollLeft, getLeft("th"), getLeft("td")];"""
    )
    assert scroll_left == 200
    assert heading_left == cell_left > 0
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 375


def test_swipe_on_chart_scrolls_page_and_does_not_zoom(browser, sweep):
    if browser.name != "chrome":
        pytest.skip("only Chromium emulates a touch screen")
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})
    try:
        browser.get("about:blank")
        browser.get((sweep.folder / "report.html").as_uri())
        browser.execute_script("document.querySelector('.curves').scrollIntoView()")
        initial_scroll = browser.execute_script("return scrollY")
        for event_type, offset in (("touchStart", 0), *(("touchMove", 30 * step) for step in range(1, 6))):
            points = [{"x": 500 - offset // 3, "y": 280 - offset}]
            browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        WebDriverWait(browser, 10).until(lambda _: browser.execute_script("return scrollY") > initial_scroll)
        assert browser.execute_script("return document.querySelector('.curves').layout.yaxis.autorange")
    finally:
        browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})


@pytest.mark.parametrize("release", ["dc795fe", "23774ba"])
def test_stored_directory_links_to_its_median_replays(browser, tmp_path, release):
    shutil.copytree(Path(__file__).parents[1] / "released" / release / "results", tmp_path / "old")
    browser.get(clew.report(tmp_path / "old").page.as_uri())
    _, best, median, worst = (cell.text for cell in find_elements(browser, ".replay-index td")[:4])
    assert best == worst == "not recorded"
    assert median.startswith("seed ")
