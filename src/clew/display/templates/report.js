// The report's controls that need no Plotly: sorting a table, and choosing a path-length figure or a replay.
// A minus sign counts only at the start of a value, and not in a name such as "maze-2".
const NUMBER_PATTERN = /((?:(?<=^|[=\s])-)?\d+(?:\.\d+)?(?:e[+-]?\d+)?)/;

// Orders the numbers within names by value, so that "alpha=0.05" < "alpha=0.1" < "alpha=0.5".
function compareNames(left, right) {
  const leftParts = left.split(NUMBER_PATTERN); // The parts at odd indexes are numbers.
  const rightParts = right.split(NUMBER_PATTERN);
  for (const [index, part] of leftParts.slice(0, rightParts.length).entries()) {
    const order = index % 2 ? part - rightParts[index] : part.localeCompare(rightParts[index], "en");
    if (order) return order;
  }
  return leftParts.length - rightParts.length;
}

// `direction` is 1 for ascending and -1 for descending. Cells without a number come last in both.
function compareCells(left, right, direction) {
  const leftNumber = parseFloat(left.dataset.number);
  const rightNumber = parseFloat(right.dataset.number);
  if (isNaN(leftNumber) && isNaN(rightNumber)) {
    return direction * compareNames(left.textContent, right.textContent);
  }
  if (isNaN(leftNumber)) return 1;
  if (isNaN(rightNumber)) return -1;
  return direction * (leftNumber - rightNumber);
}

function sortByColumn(header) {
  const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const cell of header.parentElement.cells) cell.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const body = header.closest("table").tBodies[0];
  const column = header.cellIndex;
  const compareRows = (left, right) => compareCells(left.cells[column], right.cells[column], direction);
  body.append(...[...body.rows].sort(compareRows));
}

function showSelectedFigure(select) {
  const figures = select.closest(".path-lengths").querySelectorAll("figure");
  for (const [index, figure] of figures.entries()) figure.hidden = index !== select.selectedIndex;
}

for (const header of document.querySelectorAll(".metrics th")) {
  header.querySelector("button").onclick = () => sortByColumn(header);
}
for (const select of document.querySelectorAll(".path-lengths select")) {
  select.onchange = () => showSelectedFigure(select);
}
// The player follows the link's URL fragment. The fragment names no element, so the browser would not scroll.
for (const link of document.querySelectorAll(".replay-index a")) {
  link.onclick = () => {
    getElement("report-replay").focus({ preventScroll: true });
    getElement("report-replay").scrollIntoView();
  };
}
