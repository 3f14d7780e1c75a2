// Reads an entry of REPLAYS, from clew.reporting.replay.
// Older results directories lack many of the keys, so those are all treated as optional.
const WILDCARD = "*";
const MIN_COMMON_SHARE = 0.005; // A rule with a smaller share of decisions is displayed faintly.

// Users' names can equal inherited properties, such as "constructor".
const lookupLabel = (labels, name) => (labels && Object.hasOwn(labels, name) ? labels[name] : undefined);

// Returns the entry with its `episodes`, and with `nodes`: for each, a Map from a key to a row of its rules.
// A table's keys are observations. A tree's are paths, with a 1 or a 0 for the result of each test.
// A row has a `test` and a `depth`, and may have an `action` with its `nextNode`, a `share` and a `note`.
function parseReplay(stored) {
  const parseTableRule = ([observation, [action, nextNode, share, note, shortName]]) => [
    observation,
    {
      test: shortName ?? observation,
      depth: 0,
      action: lookupLabel(stored.actions, action) ?? action,
      nextNode,
      share,
      note,
    },
  ];
  const parseTreeLine = ({ path, rule: [action, nextNode] = [], ...line }) => [path, { ...line, action, nextNode }];
  const nodes = stored.trees
    ? stored.trees.map((lines) => new Map(lines.map(parseTreeLine)))
    : stored.nodes.map((rules) => new Map(Object.entries(rules).map(parseTableRule)));
  const { title = "A typical episode", frames, ending, failed } = stored;
  return { ...stored, nodes, episodes: [{ title, frames, ending, failed }, ...(stored.episodes ?? [])] };
}

// Returns the key of the rule that fires in `frame`.
function findRuleKey(replay, frame) {
  if (replay.trees) {
    // A row's path is a prefix of the frame's, since tests that always have one result are left out.
    let path = frame.path;
    while (path && replay.nodes[frame.node].get(path)?.action === undefined) path = path.slice(0, -1);
    return path;
  }
  return replay.nodes[frame.node].has(frame.observation) ? frame.observation : WILDCARD;
}

const getNodeName = (replay, node) => replay.node_names?.[node] ?? `${node}`;

// Spaces let a record of features wrap.
const formatObservation = (replay, name) => (replay.has_features ? name.replaceAll(",", ", ") : name);

function formatShare(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  return share > 0.999 && share < 1 ? ">99.9%" : `${+(100 * share).toFixed(1)}%`;
}

const hasFrameKey = (replay, key) => replay.frames.some((frame) => key in frame);

function abbreviateName(name, maxLength) {
  const headLength = Math.floor(maxLength / 3);
  return name.length > maxLength ? `${name.slice(0, headLength)}…${name.slice(headLength + 1 - maxLength)}` : name;
}

// Returns "" if the observation has no description. `replay.sides` names the bits of a wall sensor.
function describeObservation(replay, observation) {
  if (!replay.sides || observation === WILDCARD) return lookupLabel(replay.observations, observation) ?? "";
  const blockedSides = replay.sides.filter((_, bit) => observation[bit] === "1");
  return blockedSides.length ? `walls: ${blockedSides.join(", ")}` : "no walls";
}
