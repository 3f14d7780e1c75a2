// Draws a replay's map, with the agent, its trajectory and its sensor readings.
const SIDE_DIRECTIONS = [[0, -1], [1, 0], [0, 1], [-1, 0]]; // North, east, south and west.
const TILE_COLORS = { H: "#3b4252", C: "#3b4252", G: "#a8dbb0" }; // Gymnasium's hole, cliff and goal.
const FLOOR_LETTERS = "F.";
const FAILURE_COLOR = "#b2182b";
// These paths are in units of the agent's radius, and face north.
const WEDGE_PATH = "M0 -.85L.55 .45L-.55 .45z";
const CROSS_PATH = "M-1 -1L1 1M1 -1L-1 1";

class MapView {
  // `replay.map` has either a `png`, or the `rows` of letters of a Gymnasium grid.
  constructor(replay) {
    const { png, rows, pitch: cellSize, size: [width, height] } = replay.map;
    this.replay = replay;
    this.cellSize = cellSize;
    this.agentRadius = Math.max(cellSize * 0.3, 6);
    setAttributes(getElement("map"), { viewBox: `0 0 ${width} ${height}` });
    getElement("map").style.maxWidth = `${1.4 * width}px`;
    const href = png ? `data:image/png;base64,${png}` : "";
    setAttributes(getElement("background"), { href, width, height });
    this.drawTiles(rows ?? []);
    getElement("map-legend").textContent = [
      "The colour is the node's.",
      replay.sides ? "Yellow bars are the walls that it senses." : "",
      hasFrameKey(replay, "heading") ? "The wedge is its heading." : "",
      hasFrameKey(replay, "open") ? "An open door is green." : "",
      hasFrameKey(replay, "mishap") ? "A dashed ring marks a slip, a misread or a stuck door." : "",
      replay.failed ? "A cross marks where it ends without the goal." : "",
    ].join(" ");
  }

  showStep(step) {
    const { frames, failed } = this.replay;
    this.drawTrajectory(frames.slice(0, step + 1));
    this.drawAgent(frames[step], failed && step === frames.length - 1);
  }

  drawTiles(rows) {
    clearElements("tiles");
    const tiles = getElement("tiles");
    const size = this.cellSize;
    for (const [row, letters] of rows.entries()) {
      for (const [column, letter] of [...letters].entries()) {
        const x = column * size;
        const y = row * size;
        const fill = TILE_COLORS[letter] ?? "#eef5fb";
        appendSvg(tiles, "rect", { x, y, width: size, height: size, fill, stroke: "white" });
        if (!FLOOR_LETTERS.includes(letter)) {
          appendSvg(tiles, "text", { x: x + 4, y: y + 15, fill: "#8b93a1" }, letter);
        }
      }
    }
  }

  // `frame.at` is the agent's position in pixels. `frame.mishap` marks a step with an unintended outcome.
  drawTrajectory(frames) {
    clearElements("trajectory", "noise-markers");
    const radius = this.agentRadius;
    const pathByColor = new Map();
    for (let step = 1; step < frames.length; step++) {
      const frame = frames[step];
      const color = getColor(frame.node);
      pathByColor.set(color, `${pathByColor.get(color) ?? ""}M${frames[step - 1].at}L${frame.at}`);
      if (frame.mishap) {
        appendSvg(getElement("noise-markers"), "circle", {
          cx: frame.at[0],
          cy: frame.at[1],
          r: 1.25 * radius,
          fill: "none",
          stroke: FAILURE_COLOR,
          "stroke-width": radius / 6,
          "stroke-dasharray": radius / 3,
        });
      }
    }
    for (const [color, path] of pathByColor) {
      const attributes = { d: path, stroke: color, "stroke-width": radius / 2, "stroke-linecap": "round" };
      appendSvg(getElement("trajectory"), "path", attributes);
    }
  }

  drawAgent({ at: [x, y], node, heading, open: openDoorSides, observation }, hasFailed) {
    const radius = this.agentRadius;
    const overlay = getElement("agent-overlay");
    overlay.replaceChildren();
    setAttributes(getElement("agent"), { cx: x, cy: y, r: radius, fill: getColor(node) });

    // Draws a line parallel to one side of the agent's cell, at `distance` from its center.
    function drawBar(side, { distance, halfLength, color, width }) {
      const [dx, dy] = SIDE_DIRECTIONS[side % 4];
      const centerX = x + dx * distance;
      const centerY = y + dy * distance;
      const start = [centerX - dy * halfLength, centerY - dx * halfLength];
      const end = [centerX + dy * halfLength, centerY + dx * halfLength];
      appendSvg(overlay, "path", { d: `M${start}L${end}`, stroke: color, "stroke-width": width });
    }

    const halfCell = this.cellSize / 2;
    const doorStyle = { distance: halfCell, halfLength: halfCell, color: "#35c46a", width: halfCell / 3 };
    for (const side of openDoorSides ?? []) drawBar(side, doorStyle);

    // The sensor's bits run clockwise: from north, or from the left of an agent that has a heading.
    const firstSensedSide = heading === undefined ? 0 : heading + 3;
    const wallStyle = { distance: 1.3 * radius, halfLength: radius, color: "#ffc400", width: radius / 3 };
    for (const bit of (this.replay.sides ?? []).keys()) {
      if (observation[bit] === "1") drawBar(firstSensedSide + bit, wallStyle);
    }

    const transform = `translate(${x} ${y}) rotate(${90 * (heading ?? 0)}) scale(${radius})`;
    if (heading !== undefined) appendSvg(overlay, "path", { d: WEDGE_PATH, fill: "white", transform });
    if (hasFailed) {
      appendSvg(overlay, "path", { d: CROSS_PATH, stroke: FAILURE_COLOR, "stroke-width": 0.35, transform });
    }
  }
}
