// Draws a replay's controller as a graph. One edge represents all the rules from one node to another.
const NODE_RADIUS = 16;
const GRID_SPACING = 64;
const LABEL_LINE_HEIGHT = 14;
const MAX_RING_NODE_COUNT = 12; // A larger controller is laid out on a grid.
const MAX_LABELED_EDGE_COUNT = 24;
const MAX_LABEL_LINE_COUNT = 4;
const MAX_LABEL_LENGTH = 22;
const MAX_CAPTION_LENGTH = 50;
const LABEL_MARGIN = 3;
const LABEL_FRACTIONS = [0.5, 0.35, 0.65, 0.25, 0.75]; // The points along an edge that a label tries.

function computeRingLayout(nodeCount) {
  const radius = nodeCount > 1 ? 40 + 22 * nodeCount : 0;
  return Array.from({ length: nodeCount }, (_, node) => {
    const angle = Math.PI * (1 + (2 * node) / nodeCount);
    return [radius * Math.cos(angle), 0.8 * radius * Math.sin(angle)];
  });
}

// Rows alternate in direction, since nodes are mostly numbered in the order of the route.
function computeGridLayout(nodeCount) {
  const columnCount = Math.ceil(Math.sqrt(1.5 * nodeCount));
  return Array.from({ length: nodeCount }, (_, node) => {
    const row = Math.floor(node / columnCount);
    const offset = node % columnCount;
    const column = row % 2 ? columnCount - 1 - offset : offset;
    return [GRID_SPACING * column, GRID_SPACING * row];
  });
}

// An edge's shape has its SVG `path`, and `anchors` for its label. Each is a `point` on the edge, and a unit
// `normal` that points to the side on which the label lies.
function computeLoopShape([x, y], isRing) {
  const direction = isRing && y > 1 ? 1 : -1; // Away from the center of the ring.
  const controlY = y + 52 * direction;
  const start = [x - 8, y + 14 * direction];
  const end = [x + 8, y + 15 * direction];
  return {
    path: `M${start}C${x - 30} ${controlY} ${x + 30} ${controlY} ${end}`,
    anchors: [
      { point: [x, y + 44 * direction], normal: [0, direction] },
      ...[-1, 1].map((side) => ({ point: [x + 20 * side, y + 36 * direction], normal: [side, 0] })),
    ],
  };
}

// A quadratic Bézier curve, which bends so that it does not overlap the reverse edge.
function computeEdgeShape([sourceX, sourceY], [targetX, targetY]) {
  const dx = targetX - sourceX;
  const dy = targetY - sourceY;
  const length = Math.hypot(dx, dy);
  const curvature = Math.min(0.18 * length, 40) / length;
  const controlX = (sourceX + targetX) / 2 + curvature * dy;
  const controlY = (sourceY + targetY) / 2 - curvature * dx;

  function findNodeBoundary(x, y) {
    const distance = Math.hypot(controlX - x, controlY - y);
    return [x + (NODE_RADIUS * (controlX - x)) / distance, y + (NODE_RADIUS * (controlY - y)) / distance];
  }

  const start = findNodeBoundary(sourceX, sourceY);
  const end = findNodeBoundary(targetX, targetY);
  const interpolate = (t) => [
    (1 - t) ** 2 * sourceX + 2 * t * (1 - t) * controlX + t ** 2 * targetX,
    (1 - t) ** 2 * sourceY + 2 * t * (1 - t) * controlY + t ** 2 * targetY,
  ];
  return {
    path: `M${start}Q${controlX} ${controlY} ${end}`,
    anchors: [1, -1].flatMap((side) =>
      LABEL_FRACTIONS.map((t) => ({ point: interpolate(t), normal: [(side * dy) / length, (-side * dx) / length] })),
    ),
  };
}

// A box has its center `x` and `y`, a `width` and a `height`.
function doBoxesOverlap(left, right) {
  return (
    Math.abs(left.x - right.x) < (left.width + right.width) / 2 + LABEL_MARGIN &&
    Math.abs(left.y - right.y) < (left.height + right.height) / 2 + LABEL_MARGIN
  );
}

// Returns the box that lies beside an anchor, just clear of its edge.
function positionBox({ point: [x, y], normal: [normalX, normalY] }, width, height) {
  const distance = (Math.abs(normalX) * width + Math.abs(normalY) * height) / 2 + LABEL_MARGIN;
  return { x: x + distance * normalX, y: y + distance * normalY, width, height };
}

class ControllerGraph {
  constructor(replay) {
    const nodeCount = replay.nodes.length;
    this.replay = replay;
    this.isRing = nodeCount <= MAX_RING_NODE_COUNT;
    this.positions = this.isRing ? computeRingLayout(nodeCount) : computeGridLayout(nodeCount);
    // One tree has nothing to draw that its rules do not show.
    getElement("graph").style.display = replay.trees && nodeCount === 1 ? "none" : "";
    clearElements("edges", "nodes", "labels");
    this.edgesByNode = replay.nodes.map((_, node) => this.drawOutgoingEdges(node));
    this.nodeElements = replay.nodes.map((_, node) => this.drawNode(node));
    const edges = this.edgesByNode.flatMap((edges) => [...edges.values()]);
    for (const edge of edges) {
      if (replay.method) edge.rules = edge.rules.filter((rule) => rule.share >= MIN_COMMON_SHARE);
      edge.element.classList.toggle("rare", !edge.rules.length);
    }
    const labeledEdges = edges.filter((edge) => edge.rules.length);
    if (this.isRing && labeledEdges.length <= MAX_LABELED_EDGE_COUNT) this.drawLabels(labeledEdges);
    this.fitViewBox();
  }

  // `key` is that of the rule that fires in `node`, or null. `substitute` is the action, if not the rule's own.
  highlightRule(node, key, substitute) {
    for (const element of getElement("graph").querySelectorAll(".edge.firing, .current")) {
      element.classList.remove("firing", "current");
    }
    this.nodeElements[node].classList.add("current");
    const rule = this.replay.nodes[node].get(key);
    const edge = this.edgesByNode[node].get(rule?.nextNode);
    if (edge) {
      edge.element.classList.add("firing");
      getElement("edges").append(edge.element); // Raises it above the other edges.
    }
    const fullCaption = rule ? (substitute ?? this.formatRule(rule)) : "";
    const caption = fullCaption.length > MAX_CAPTION_LENGTH ? rule.action : fullCaption;
    getElement("graph-caption").firstElementChild.textContent = abbreviateName(caption, MAX_CAPTION_LENGTH);
  }

  formatRule({ test, action }) {
    return this.replay.trees ? action : `${test}: ${action}`;
  }

  // Returns a Map from each next node to its edge. If shares are exact, rules that cannot fire are left out.
  drawOutgoingEdges(node) {
    const edges = new Map();
    for (const rule of this.replay.nodes[node].values()) {
      const { nextNode } = rule;
      if (nextNode === undefined || (this.replay.method === "exact" && rule.share === undefined)) continue;
      if (!edges.has(nextNode)) {
        const shape =
          nextNode === node
            ? computeLoopShape(this.positions[node], this.isRing)
            : computeEdgeShape(this.positions[node], this.positions[nextNode]);
        const element = appendSvg(getElement("edges"), "path", { d: shape.path, class: "edge" });
        edges.set(nextNode, { ...shape, source: node, element, rules: [] });
      }
      edges.get(nextNode).rules.push(rule);
    }
    return edges;
  }

  drawNode(node) {
    const [x, y] = this.positions[node];
    const group = appendSvg(getElement("nodes"), "g", { class: "node" });
    appendSvg(group, "circle", { cx: x, cy: y, r: NODE_RADIUS, fill: getColor(node) });
    appendSvg(group, "text", { x, y: y + 4 }, node);
    return group;
  }

  // Returns a line for each rule if they are few and short, or else for each action.
  listLabelLines(rules) {
    const ruleLines = [...new Set(rules.map((rule) => this.formatRule(rule)))];
    const isShort = ruleLines.every((line) => line.length <= MAX_LABEL_LENGTH);
    if (isShort && ruleLines.length <= MAX_LABEL_LINE_COUNT) return ruleLines;
    const actions = [...new Set(rules.map((rule) => abbreviateName(rule.action, MAX_LABEL_LENGTH)))];
    return actions.length <= MAX_LABEL_LINE_COUNT ? actions : [`${actions.length} actions`];
  }

  // Puts each label at the first anchor where it covers no node and no other label. With none, it is left out.
  drawLabels(edges) {
    const boxes = this.positions.map(([x, y]) => ({ x, y, width: 2.4 * NODE_RADIUS, height: 2.4 * NODE_RADIUS }));
    for (const { source, anchors, rules } of edges) {
      const text = appendSvg(getElement("labels"), "text", { style: `fill: ${getColor(source)}` });
      for (const [index, line] of this.listLabelLines(rules).entries()) {
        appendSvg(text, "tspan", { x: 0, y: LABEL_LINE_HEIGHT * index }, line);
      }
      const { y: top, width, height } = text.getBBox();
      const box = anchors
        .map((anchor) => positionBox(anchor, width, height))
        .find((candidate) => !boxes.some((other) => doBoxesOverlap(candidate, other)));
      if (box) {
        boxes.push(box);
        setAttributes(text, { transform: `translate(${box.x} ${box.y - height / 2 - top})` });
      } else {
        text.remove();
      }
    }
  }

  // The caption, which names the firing rule, has a strip of its own above the graph.
  fitViewBox() {
    getElement("graph-caption").firstElementChild.textContent = "";
    const boxes = ["edges", "nodes", "labels"].map((id) => getElement(id).getBBox()).filter((box) => box.width);
    const left = Math.min(0, ...boxes.map((box) => box.x));
    const top = Math.min(0, ...boxes.map((box) => box.y));
    const right = Math.max(0, ...boxes.map((box) => box.x + box.width));
    const bottom = Math.max(0, ...boxes.map((box) => box.y + box.height));
    const width = Math.max(right - left + 20, 400);
    const centerX = (left + right) / 2;
    const captionScale = Math.max(width / 500, 1);
    const captionHeight = 32 * captionScale;
    const transform = `translate(${centerX} ${top - captionHeight / 2}) scale(${captionScale})`;
    setAttributes(getElement("graph-caption"), { transform });
    const viewBox = `${centerX - width / 2} ${top - captionHeight} ${width} ${bottom - top + captionHeight + 10}`;
    setAttributes(getElement("graph"), { viewBox });
    getElement("graph").style.maxWidth = `${1.15 * width}px`;
  }
}
