// Shows every node of a replay's controller: its share, its meaning and its rules.
const MAX_UNSCROLLED_ROW_COUNT = 70; // A longer list scrolls within the page, to follow the firing rule.
const MAX_OBSERVATION_LENGTH = 150;
const MIN_EXPANDED_SHARE = 0.001; // In a long list of tree rules, those with a smaller share are collapsed.
const MIN_COLLAPSED_RULE_COUNT = 2;

const compareRules = ([, left], [, right]) =>
  (right.share ?? -1) - (left.share ?? -1) || left.test.localeCompare(right.test, "en", { numeric: true });

class RuleList {
  constructor(replay) {
    this.replay = replay;
    this.visibleRowCount = 0;
    const leaves = replay.nodes.flatMap((rules) => [...rules.values()]).filter((rule) => rule.action !== undefined);
    this.maxShare = leaves.reduce((max, rule) => Math.max(max, rule.share ?? 0), 0);
    this.highlightedElements = [];
    clearElements("rules");
    this.nodeViews = replay.nodes.map((_, node) => this.renderNode(node));
    const isLong = this.visibleRowCount > MAX_UNSCROLLED_ROW_COUNT;
    getElement("rules").classList.toggle("long", isLong);
    if (isLong && replay.trees && replay.method) replay.nodes.forEach((_, node) => this.collapseRareRules(node));
    this.renderNotes();
  }

  // `key` is that of the rule that fires in `node`, or null if none does.
  highlightRule(node, key) {
    for (const element of this.highlightedElements.splice(0)) {
      element.classList.remove("current", "firing", "taken", "rejected");
    }
    const { section, rowByKey } = this.nodeViews[node];
    this.highlight(section, "current");
    const row = rowByKey.get(key);
    if (!row) return;
    this.highlight(row, "firing");
    this.highlight(row.querySelector(".action"), "firing");
    for (let length = 1; this.replay.trees && length <= key.length; length++) {
      // An `elif` shares its position in the path with the `if` whose test was false.
      this.highlight(rowByKey.get(key.slice(0, length)), "taken");
      if (key[length - 1] === "0") this.highlight(rowByKey.get(`${key.slice(0, length - 1)}1`), "rejected");
    }
    this.scrollToRule(section, row);
  }

  // Scrolls to the top of the node's `section`, or further if `row` would then be out of view.
  scrollToRule(section, row) {
    const container = getElement("rules");
    const { top, bottom } = container.getBoundingClientRect();
    const margin = 0.1 * container.clientHeight; // It clears the sticky heading.
    const rowRect = row.getBoundingClientRect();
    if (rowRect.top >= top + margin && rowRect.bottom <= bottom) return;
    container.scrollBy(0, Math.max(section.getBoundingClientRect().top - top, rowRect.bottom - bottom + margin));
  }

  // Replaces each run of rows that lead to no common rule by a button that expands it.
  collapseRareRules(node) {
    const rules = [...this.replay.nodes[node]];
    const { rowByKey } = this.nodeViews[node];
    const commonKeys = rules
      .filter(([, rule]) => rule.action !== undefined && rule.share >= MIN_EXPANDED_SHARE)
      .map(([key]) => key);
    const runs = [[]];
    for (const [key, rule] of rules) {
      if (commonKeys.some((commonKey) => commonKey.startsWith(key))) runs.push([]);
      else runs.at(-1).push({ ...rule, row: rowByKey.get(key) });
    }
    for (const run of runs) {
      const ruleCount = run.filter((rule) => rule.action !== undefined).length;
      if (ruleCount < MIN_COLLAPSED_RULE_COUNT) continue;
      const expander = appendElement(run[0].row.parentNode, "tr", { className: "expander" });
      run[0].row.before(expander);
      const cell = appendElement(expander, "td", { colSpan: 3 });
      cell.style.setProperty("--depth", run[0].depth);
      const onclick = () => {
        for (const { row } of run) row.classList.remove("collapsed");
        expander.remove();
      };
      appendElement(cell, "button", { textContent: `… ${ruleCount} rules, each under 0.1%`, onclick });
      for (const { row } of run) row.classList.add("collapsed");
    }
  }

  highlight(element, className) {
    if (!element) return;
    element.classList.add(className);
    this.highlightedElements.push(element);
  }

  renderNotes() {
    const { replay } = this;
    const hasWildcard = !replay.trees && replay.nodes.some((rules) => rules.has(WILDCARD));
    getElement("rule-legend").textContent = [
      replay.trees
        ? "At each step, the first test that holds selects the action."
        : "At each step, the observation selects the action.",
      replay.nodes.length > 1 ? "A node is a memory state, and → names the node for the next step." : "",
      hasWildcard ? "* is any other observation." : "",
      replay.method ? "A share is a fraction of all decisions, and rare rules are grey." : "",
      ...(replay.legend ?? []),
      ...(replay.rule_notes ?? []),
      "The rule that fires is highlighted, and the arrow keys step.",
    ].join(" ");
    const forcedActions = replay.forced_actions ?? [];
    const list = getElement("forced-actions").lastElementChild;
    list.replaceChildren();
    for (const textContent of forcedActions) appendElement(list, "li", { textContent });
    getElement("forced-actions").hidden = !forcedActions.length;
  }

  renderNode(node) {
    const { replay } = this;
    const section = appendElement(getElement("rules"), "section");
    section.style.setProperty("--node-color", getColor(node));
    const name = replay.node_names ? `${node}: ${replay.node_names[node]}` : node;
    const heading = appendElement(section, "h3", { textContent: `Node ${name} ` });
    const share = replay.node_shares?.[node];
    const details = [node ? "" : "the start", share === undefined ? "" : `${formatShare(share)} of decisions`];
    appendElement(heading, "small", { textContent: details.filter(Boolean).join(", ") });
    if (replay.beliefs?.[node].length) {
      appendElement(section, "div", { className: "note", textContent: "In this node, compared with the others:" });
      const list = appendElement(section, "ul");
      for (const textContent of replay.beliefs[node]) appendElement(list, "li", { textContent });
    }

    const rules = [...replay.nodes[node]];
    if (!replay.trees) rules.sort(compareRules);
    const isCollapsed = ([, rule]) => !replay.trees && Boolean(replay.method) && rule.share === undefined;
    const { true: collapsed = [], false: visible = [] } = Object.groupBy(rules, isCollapsed);
    const rowByKey = this.renderRules(section, node, visible);
    this.visibleRowCount += visible.length + 2;
    if (collapsed.length) {
      const disclosure = appendElement(section, "details");
      const reason = replay.method === "exact" ? "cannot fire in this world" : "did not fire in these episodes";
      appendElement(disclosure, "summary", { textContent: `${collapsed.length} more ${reason}` });
      disclosure.addEventListener("toggle", () => this.renderRules(disclosure, node, collapsed), { once: true });
    }
    return { section, rowByKey };
  }

  // Returns a Map from each rule's key to its row.
  renderRules(parent, node, rules) {
    const { replay } = this;
    const body = appendElement(appendElement(parent, "table", { className: replay.trees ? "tree" : "" }), "tbody");
    const rowByKey = new Map();
    const hasDescriptions = !replay.trees && rules.some(([key]) => describeObservation(replay, key));
    for (const [key, { test, depth, action, nextNode, share, note }] of rules) {
      const row = appendElement(body, "tr", { className: replay.method && !(share >= MIN_COMMON_SHARE) ? "rare" : "" });
      const text = replay.trees ? test || "always:" : formatObservation(replay, test);
      const testCell = appendElement(row, "td", { textContent: abbreviateName(text, MAX_OBSERVATION_LENGTH) });
      if (!replay.trees && testCell.textContent !== key) testCell.title = key;
      testCell.style.setProperty("--depth", depth);
      const description = replay.trees ? "" : describeObservation(replay, key);
      if (hasDescriptions) appendElement(row, "td", { className: "note", textContent: description });
      rowByKey.set(key, row);
      if (action === undefined) {
        testCell.colSpan = 3;
        continue;
      }
      const transition = nextNode !== node ? ` →\u00a0${getNodeName(replay, nextNode)}` : "";
      const actionCell = appendElement(row, "td", { className: "action", textContent: action + transition });
      if (note) appendElement(actionCell, "small", { textContent: note });
      const textContent = replay.method ? formatShare(share ?? 0) : "";
      const shareCell = appendElement(row, "td", { className: "share", textContent });
      if (share) shareCell.style.setProperty("--bar", `${(100 * share) / this.maxShare}%`);
    }
    return rowByKey;
  }
}
