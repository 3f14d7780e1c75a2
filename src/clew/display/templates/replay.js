// The replay player: selects an episode, steps through its frames, and updates the views.
const TICK_MILLISECONDS = 120;
const MAX_TICK_COUNT = 500; // Playing a longer episode skips frames.

const replaySelect = getElement("replay-select");
const episodeSelect = getElement("episode-select");
const stepSlider = getElement("slider");
let parsedReplay;
let activeReplay; // `parsedReplay`, with the keys of the selected episode.
let mapView; // Null if the world has no map.
let controllerGraph;
let ruleList;
let playbackTimer = null;

// A replay with a `document` is on a page that already states its success.
function describeReplay({ success, document: summary, member, title, ending, whole: hasAllRules }) {
  const showsSuccess = typeof success === "number" && !summary;
  return [
    showsSuccess ? `This controller arrives ${+(100 * success).toFixed(2)}% of the time.` : "",
    `${title}${member ? `, in ${member}` : ""}. Its outcome: ${ending}.`,
    hasAllRules === false ? "The controller is large, so not every rule is shown." : "",
  ].join(" ");
}

function loadSelectedReplay(episodeIndex, step) {
  parsedReplay = parseReplay(REPLAYS[replaySelect.selectedIndex]);
  const { episodes } = parsedReplay;
  episodeSelect.replaceChildren(...episodes.map(({ title }) => new Option(title)));
  episodeSelect.hidden = episodes.length === 1;
  episodeSelect.selectedIndex = episodes[episodeIndex] ? episodeIndex : 0;
  controllerGraph = new ControllerGraph(parsedReplay);
  ruleList = new RuleList(parsedReplay);
  loadSelectedEpisode(step);
}

function loadSelectedEpisode(step) {
  pausePlayback();
  activeReplay = { ...parsedReplay, ...parsedReplay.episodes[episodeSelect.selectedIndex] };
  stepSlider.max = activeReplay.frames.length - 1;
  getElement("replay-summary").textContent = describeReplay(activeReplay);
  getElement("world").style.display = activeReplay.map ? "" : "none";
  setStatusVisible("true-state", hasFrameKey(activeReplay, "hidden"));
  setStatusVisible("last-step", hasFrameKey(activeReplay, "mishap"));
  mapView = activeReplay.map ? new MapView(activeReplay) : null;
  showStep(step);
}

// The value is a mean of discounted returns, so the plain sum of an episode's rewards can be far from it.
function formatReturn({ frames, discount = 1 }, step) {
  const total = +frames[step].earned.toFixed(3);
  if (discount === 1) return total;
  let discounted = 0;
  for (let index = 0; index < step; index++) {
    discounted += discount ** index * (frames[index + 1].earned - frames[index].earned);
  }
  return `${+discounted.toFixed(3)} discounted, like the value (${total} undiscounted)`;
}

function formatFiringRule(replay, frame, { action, nextNode }) {
  const actionText = frame.action && frame.action !== action ? `${frame.action} (${action} is not enabled)` : action;
  return `${actionText}, then node ${getNodeName(replay, nextNode)}`;
}

// Shows or hides a <dd> together with its <dt>.
function setStatusVisible(id, isVisible) {
  getElement(id).hidden = !isVisible;
  getElement(id).previousElementSibling.hidden = !isVisible;
}

// `requestedStep` is clamped to the episode.
function showStep(requestedStep) {
  const lastStep = activeReplay.frames.length - 1;
  const step = Math.max(0, Math.min(requestedStep, lastStep));
  const frame = activeReplay.frames[step];
  const firingKey = step === lastStep ? null : findRuleKey(activeReplay, frame);
  const rule = activeReplay.nodes[frame.node].get(firingKey);
  const description = describeObservation(activeReplay, frame.observation);
  const textById = {
    step: `${step} of ${lastStep}`,
    return: formatReturn(activeReplay, step),
    "true-state": frame.hidden ?? "",
    observation: formatObservation(activeReplay, frame.observation),
    "observation-description": description ? `(${description})` : "",
    node: getNodeName(activeReplay, frame.node),
    rule: rule ? formatFiringRule(activeReplay, frame, rule) : step === lastStep ? activeReplay.ending : "",
    "last-step": frame.mishap ?? "as intended",
  };
  for (const [id, text] of Object.entries(textById)) getElement(id).textContent = text;
  getElement("node").style.color = getColor(frame.node);
  stepSlider.value = step;
  controllerGraph.highlightRule(frame.node, firingKey, frame.action);
  ruleList.highlightRule(frame.node, firingKey);
  mapView?.showStep(step);
  if (step === lastStep) pausePlayback();
}

function advanceSteps(count) {
  showStep(Number(stepSlider.value) + count);
}

function startPlayback() {
  if (stepSlider.value === stepSlider.max) showStep(0);
  const stepsPerTick = Math.ceil(activeReplay.frames.length / MAX_TICK_COUNT);
  playbackTimer = setInterval(() => advanceSteps(stepsPerTick), TICK_MILLISECONDS);
  getElement("play").textContent = "Pause";
}

function pausePlayback() {
  clearInterval(playbackTimer);
  playbackTimer = null;
  getElement("play").textContent = "Play";
}

// The URL fragment stores the position, so that going back, reloading and links restore it.
function saveToUrl() {
  const episode = episodeSelect.selectedIndex ? `&episode=${episodeSelect.selectedIndex}` : "";
  history.replaceState(null, "", `#replay=${replaySelect.selectedIndex}${episode}&step=${stepSlider.value}`);
}

function restoreFromUrl() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const replayIndex = parameters.get("replay");
  replaySelect.selectedIndex = REPLAYS[replayIndex]?.frames ? Number(replayIndex) : 0;
  loadSelectedReplay(parseInt(parameters.get("episode")) || 0, parseInt(parameters.get("step")) || 0);
}

function stepManually(count) {
  pausePlayback();
  advanceSteps(count);
  saveToUrl();
}

// The controls stick to the top of the window, so they are visible while any of the panels are.
function areControlsVisible() {
  const { top, bottom } = getElement("step-controls").getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

function handleKeyDown(event) {
  const count = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const isPlayerSelect = event.target.matches("#player select");
  const isForOtherControl = event.target.matches("input, select") && !isPlayerSelect;
  if (!count || event.altKey || event.metaKey || isForOtherControl) return;
  if (!isPlayerSelect && !areControlsVisible()) return;
  event.preventDefault();
  // Move the focus off the select, whose option the arrow keys would otherwise change.
  if (isPlayerSelect) getElement("next").focus();
  stepManually(count);
}

getElement("play").onclick = () => {
  if (playbackTimer === null) {
    startPlayback();
  } else {
    stepManually(0);
  }
};
replaySelect.onchange = () => {
  loadSelectedReplay(0, 0);
  saveToUrl();
};
episodeSelect.onchange = () => {
  loadSelectedEpisode(0);
  saveToUrl();
};
getElement("back").onclick = () => stepManually(-1);
getElement("next").onclick = () => stepManually(1);
stepSlider.oninput = () => {
  pausePlayback();
  showStep(Number(stepSlider.value));
};
stepSlider.onchange = saveToUrl;
// A link's URL fragment names no element, so the browser would not scroll.
for (const link of document.querySelectorAll(".replay-link")) {
  link.onclick = () => {
    getElement("player").focus({ preventScroll: true });
    getElement("player").scrollIntoView();
  };
}
document.addEventListener("keydown", handleKeyDown);
addEventListener("pageshow", restoreFromUrl);
addEventListener("hashchange", restoreFromUrl);
restoreFromUrl();
