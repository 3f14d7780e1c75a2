// Draws learning curves, and metrics against each parameter, with Plotly.
// CHARTS has one entry for each world, from clew.reporting.chart_data.
const MAX_BAND_COUNT = 5; // With more curves in color, the standard deviation bands are hidden.
const MIN_LOG_AXIS_RATIO = 50; // Of a parameter's largest value to its smallest.
const DASH_STYLES = ["solid", "dot", "dash"]; // Distinguish curves when the palette repeats.
const DIMMED_COLOR = "#d8dce3";
const CSS_BORDER_STYLES = { solid: "solid", dot: "dotted", dash: "dashed" };
const PLOTLY_CONFIG = {
  responsive: true,
  displaylogo: false,
  showSendToCloud: false,
  modeBarButtonsToRemove: ["select2d", "lasso2d"],
};

// Plotly interprets a subset of HTML in labels.
const escapeHtml = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;");

function buildLayout(xTitle, yTitle, overrides) {
  const buildAxis = (text) => ({ title: { text }, automargin: true, zeroline: false });
  return {
    xaxis: buildAxis(xTitle),
    yaxis: buildAxis(yTitle),
    margin: { t: 25, r: 10, l: 55, b: 45 },
    showlegend: false, // Plotly's own legend cannot be reached by keyboard.
    // On a touch screen, a swipe must scroll the page. The mode bar still zooms.
    dragmode: matchMedia("(any-pointer: coarse)").matches ? false : "zoom",
    uirevision: 1, // While it is constant, a redraw keeps the user's zoom.
    ...overrides,
  };
}

function getLineStyle(index) {
  return { color: getColor(index), dash: DASH_STYLES[Math.floor(index / PALETTE.length) % DASH_STYLES.length] };
}

// Fills the legend that follows `chart` with a checkbox for each { name, styleIndex } of `entries`.
function buildLegend(chart, entries, onChange) {
  for (const { name, styleIndex } of entries) {
    const { color, dash } = getLineStyle(styleIndex);
    const checkbox = Object.assign(document.createElement("input"), { type: "checkbox", checked: true });
    checkbox.onchange = onChange;
    const sample = document.createElement("i");
    sample.style.borderTop = `3px ${CSS_BORDER_STYLES[dash]} ${color}`;
    chart.nextElementSibling.appendChild(document.createElement("label")).append(checkbox, sample, name);
  }
}

// A chart without a legend hides nothing.
const isEntryVisible = (chart, index) => chart.nextElementSibling.children[index]?.control.checked ?? true;

const selectChartCurves = (chart, curves) => curves.filter((curve) => curve.timeUnit === chart.dataset.timeUnit);

// A moving average over `radius` points on each side, which skips nulls and never crosses a task boundary.
function smoothValues(curve, values, radius) {
  const taskIndexes = curve.times.map((time) => curve.taskBoundaries.filter((start) => start < time).length);
  return values.map((centerValue, center) => {
    if (centerValue === null) return null;
    const start = Math.max(center - radius, 0);
    const neighbors = values
      .slice(start, center + radius + 1)
      .filter((value, offset) => value !== null && taskIndexes[start + offset] === taskIndexes[center]);
    return neighbors.reduce((sum, value) => sum + value) / neighbors.length;
  });
}

// Returns the lower and upper edges of the band, if it has one, and then the mean.
function buildCurveTraces(curve, { smoothingFraction, isSelected, isDimmed, hasBand }) {
  const { groupIndex } = curve;
  const radius = Math.round(smoothingFraction * curve.times.length);
  const mean = smoothValues(curve, curve.mean, radius);
  const common = { x: curve.times, mode: "lines" };
  const meanTrace = {
    ...common,
    uid: `line${groupIndex}`,
    y: mean,
    name: escapeHtml(curve.learner),
    line: {
      ...getLineStyle(groupIndex),
      ...(isDimmed && { color: DIMMED_COLOR }),
      width: isSelected ? 3 : 1.6,
    },
    zorder: isDimmed ? 0 : 1,
    hoverlabel: { namelength: -1 },
  };
  if (!hasBand) return [meanTrace];
  const std = smoothValues(curve, curve.std, radius);
  const bandTraces = [-1, 1].map((sign) => ({
    ...common,
    uid: `band${groupIndex}${sign}`,
    y: mean.map((value, index) => (value === null ? null : value + sign * std[index])),
    line: { width: 0 },
    fill: sign > 0 ? "tonexty" : "none",
    fillcolor: `${getColor(groupIndex)}22`,
    hoverinfo: "skip",
  }));
  return [...bandTraces, meanTrace];
}

function drawLearningCurves(section, allCurves, selectedGroups) {
  for (const chart of section.querySelectorAll(".curves")) {
    const { timeUnit } = chart.dataset;
    const chartCurves = selectChartCurves(chart, allCurves);
    const curves = chartCurves.filter((_, index) => isEntryVisible(chart, index));
    const selectedCount = curves.filter((curve) => selectedGroups.has(curve.groupIndex)).length;
    const smoothingFraction = section.querySelector(".smoothing").value / 1000;
    const coloredCount = selectedCount || curves.length;
    const traces = curves.flatMap((curve) => {
      const isSelected = selectedGroups.has(curve.groupIndex);
      const isDimmed = selectedCount > 0 && !isSelected;
      const hasBand = !isDimmed && coloredCount <= MAX_BAND_COUNT;
      return buildCurveTraces(curve, { smoothingFraction, isSelected, isDimmed, hasBand });
    });
    const shapes = chartCurves[0].taskBoundaries.map((time) => ({
      type: "line",
      x0: time,
      x1: time,
      yref: "paper",
      y0: 0,
      y1: 1,
      line: { dash: "dash", width: 1, color: "grey" },
    }));
    const layout = buildLayout(`${timeUnit} of training`, "mean return", { shapes });
    Plotly.react(chart, traces, layout, PLOTLY_CONFIG);
  }
}

function chooseAxisType(values) {
  if (!values.every((value) => typeof value === "number")) return "category";
  const minValue = Math.min(...values);
  return minValue > 0 && Math.max(...values) >= MIN_LOG_AXIS_RATIO * minValue ? "log" : "linear";
}

function drawParameterChart(chart, { learner, parameter, lines }, metric) {
  const axisType = chooseAxisType(lines.flatMap(([, points]) => points.map((point) => point.x)));
  const isNumeric = axisType !== "category";
  const traces = lines.map(([label, points], lineIndex) => {
    if (isNumeric) points.sort((left, right) => left.x - right.x);
    const estimates = points.map((point) => point[metric]); // A single run has null bounds.
    return {
      x: points.map((point) => (isNumeric ? point.x : escapeHtml(point.x))),
      y: estimates.map(([mean]) => mean),
      error_y: {
        array: estimates.map(([mean, , high]) => (high ?? mean) - mean),
        arrayminus: estimates.map(([mean, low]) => mean - (low ?? mean)),
        thickness: 1,
        width: 3,
      },
      name: escapeHtml(label),
      mode: "lines+markers",
      line: getLineStyle(lineIndex),
      visible: isEntryVisible(chart, lineIndex),
    };
  });
  const layout = buildLayout(escapeHtml(`${parameter} of ${learner}`), metric, { uirevision: metric });
  layout.xaxis.type = axisType;
  Plotly.react(chart, traces, layout, PLOTLY_CONFIG);
}

// Marks the selected rows, and says above the curves why the others are grey.
function showSelection(section, { curves, highlightedGroup }, selectedGroups) {
  for (const row of section.querySelectorAll("tr[data-group-index]")) {
    const isSelected = selectedGroups.has(Number(row.dataset.groupIndex));
    row.classList.toggle("selected", isSelected);
    row.querySelector("button").ariaPressed = isSelected;
  }
  const status = section.querySelector(".highlight-status");
  if (!status) return;
  const names = curves
    .filter((curve) => selectedGroups.has(curve.groupIndex))
    .map(({ learner, groupIndex }) =>
      groupIndex === highlightedGroup ? `${learner}, whose final value is the best of these curves` : learner,
    );
  status.hidden = !names.length;
  status.firstElementChild.textContent = `Highlighted: ${names.join("; ")}. The others are grey.`;
}

function initializeCharts(section, data) {
  const { curves, parameters, highlightedGroup } = data;
  const selectedGroups = new Set(highlightedGroup === null ? [] : [highlightedGroup]);
  const parameterCharts = section.querySelectorAll(".parameters .chart");

  function drawCharts() {
    showSelection(section, data, selectedGroups);
    drawLearningCurves(section, curves, selectedGroups);
    for (const [index, chart] of parameterCharts.entries()) {
      drawParameterChart(chart, parameters[index], section.querySelector(".metric").value);
    }
  }

  for (const chart of section.querySelectorAll(".curves")) {
    const toEntry = (curve) => ({ name: curve.learner, styleIndex: curve.groupIndex });
    buildLegend(chart, selectChartCurves(chart, curves).map(toEntry), drawCharts);
  }
  for (const [index, chart] of parameterCharts.entries()) {
    const entries = parameters[index].lines.map(([name], styleIndex) => ({ name, styleIndex }));
    if (entries.length > 1) buildLegend(chart, entries, drawCharts);
  }
  for (const control of section.querySelectorAll(".smoothing, .metric")) control.oninput = drawCharts;
  for (const row of section.querySelectorAll("tr[data-group-index]")) {
    const groupIndex = Number(row.dataset.groupIndex);
    row.onclick = () => {
      if (!selectedGroups.delete(groupIndex)) selectedGroups.add(groupIndex);
      drawCharts();
    };
  }
  section.querySelector(".highlight-status button")?.addEventListener("click", () => {
    selectedGroups.clear();
    drawCharts();
  });
  drawCharts();
}

for (const [index, section] of document.querySelectorAll("section.world").entries()) {
  initializeCharts(section, CHARTS[index]);
}
