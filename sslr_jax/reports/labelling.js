// The script of the labelling page. labelling.html defines `queries`, `media`, `exampleRows`, `glosses`,
// `manifestColumns`, `manifestRows`, `topology` and `storageKey`.
const SLOW_PLAYBACK_RATE = 0.25;
const FRAME_SECONDS = 1 / 25;
const MAX_DIGIT_SHORTCUT = 9;
const PLAYER_PIXELS = 640;
const THUMBNAIL_PIXELS = 160;

const getElement = id => document.getElementById(id);
const createElement = (tag, properties = {}) => Object.assign(document.createElement(tag), properties);

// Returns accessors of a JSON value in localStorage. `get` reads the storage on each call, so that two tabs keep
// each other's answers. If the browser denies access, the value stays in memory, and the page shows a warning.
function createStore(key, value) {
  let isPersistent = true;
  function accessStorage(operation) {
    try {
      if (isPersistent) operation();
    } catch {
      isPersistent = false;
      getElement("storage-warning").hidden = false;
    }
  }
  return {
    get() {
      accessStorage(() => (value = JSON.parse(localStorage.getItem(key)) ?? value));
      return value;
    },
    set(newValue) {
      value = newValue;
      accessStorage(() => localStorage.setItem(key, JSON.stringify(newValue)));
    },
  };
}

// The stored format. Pages that earlier releases wrote use the same keys and values, so neither can change.
//   sslr-KEY:       {row: gloss}, where an empty gloss means no label
//   sslr-KEY-undo:  [[row, the row's previous gloss or null], ...], oldest first
const answerStore = createStore(storageKey, {});
const undoStore = createStore(`${storageKey}-undo`, []);

let queryIndex;
let player;
let isSlow = false;

function submitAnswer(gloss) {
  const { row } = queries[queryIndex];
  undoStore.set([...undoStore.get(), [row, answerStore.get()[row]]]);
  answerStore.set({ ...answerStore.get(), [row]: gloss });
  goToQuery(queryIndex + 1);
}

function undoAnswer() {
  const [row, previousGloss] = undoStore.get().at(-1);
  const { [row]: _, ...otherAnswers } = answerStore.get();
  undoStore.set(undoStore.get().slice(0, -1));
  answerStore.set(previousGloss == null ? otherAnswers : { ...otherAnswers, [row]: previousGloss });
  const index = queries.findIndex(query => query.row === row);
  goToQuery(index < 0 ? queryIndex : index);
}

// Returns the glosses that occur in the answers but not in the model's vocabulary.
function listNewGlosses() {
  return [...new Set(Object.values(answerStore.get()))].filter(gloss => gloss && !glosses.includes(gloss));
}

const normalizeLabel = text => text.normalize("NFC").trim().replaceAll(/\s+/g, " ");

// Submits `text`. As in training, it is an existing gloss if it differs from one only in letter case or spacing.
function submitTypedAnswer(text) {
  const label = normalizeLabel(text);
  const isSameGloss = gloss => normalizeLabel(gloss).toLowerCase() === label.toLowerCase();
  const existingGloss = [...glosses, ...listNewGlosses()].find(isSameGloss);
  submitAnswer(existingGloss ?? label);
  if (existingGloss) return;
  const textContent = `“${label}” is a new gloss, and is offered from now on. If it was a typo, choose Undo.`;
  Object.assign(getElement("notice"), { textContent, hidden: false });
}

// Appends the video of clip `row` to `parent`, or else its skeleton on a canvas of `pixels` a side. Returns the player.
function appendPlayer(parent, row, pixels) {
  const { video, skeleton } = media[row];
  if (!video) {
    const canvas = parent.appendChild(createElement("canvas", { width: pixels, height: pixels }));
    return playSkeleton(canvas, skeleton, topology);
  }
  const src = `data:video/webm;base64,${video}`;
  const properties = { src, autoplay: true, loop: true, muted: true, playsInline: true };
  return parent.appendChild(createElement("video", properties));
}

function createChoiceButton(shortcut, text, gloss, suffix = "") {
  // The second click of a double click is ignored, since it would answer the next query.
  const button = createElement("button", { onclick: event => event.detail > 1 || submitAnswer(gloss) });
  button.dataset.key = shortcut;
  button.ariaPressed = answerStore.get()[queries[queryIndex].row] === gloss;
  const keyHint = createElement("kbd", { textContent: shortcut.toUpperCase() });
  button.append(keyHint, createElement("bdi", { textContent: text }), suffix);
  if (exampleRows.has(gloss)) appendPlayer(button, exampleRows.get(gloss), THUMBNAIL_PIXELS);
  return button;
}

function renderQuery({ row, name, label, predictions }, answers) {
  player = appendPlayer(getElement("player"), row, PLAYER_PIXELS);
  resetPlaybackControls();
  getElement("clip-name").textContent = name;
  const question = label ? `Is this really “${label}”?` : "Which sign is this?";
  getElement("question").textContent = `${queryIndex + 1}. ${question}`;
  const newGlosses = listNewGlosses();
  const choices = [
    ...predictions.map(([gloss, probability]) => [gloss, `${Math.round(100 * probability)}%`]),
    ...newGlosses.slice(predictions.length - MAX_DIGIT_SHORTCUT).map(gloss => [gloss, "new"]),
  ];
  getElement("choices").append(
    ...(label ? [createChoiceButton("k", `Keep “${label}”`, label)] : []),
    ...choices.map(([gloss, suffix], index) => createChoiceButton(`${index + 1}`, gloss, gloss, suffix)),
    createChoiceButton("0", label ? `Unclear: remove the label “${label}”` : "None of my glosses, or unclear", ""),
  );
  const options = [...glosses, ...newGlosses].map(value => createElement("option", { value }));
  getElement("gloss-options").replaceChildren(...options);
  getElement("answer").textContent = row in answers ? `Your answer: ${answers[row] || "no label"}` : "";
}

function formatSummary(answers) {
  const countQueries = predicate => queries.filter(query => predicate(answers[query.row], query.label)).length;
  const counts = {
    "Labelled": countQueries((answer, label) => answer && !label),
    "Corrected": countQueries((answer, label) => answer && label && answer !== label),
    "Kept": countQueries((answer, label) => label && answer === label),
    "Left without a label": countQueries(answer => answer === ""),
    "Not answered": countQueries(answer => answer === undefined),
    "New glosses": listNewGlosses().join(", ") || "none",
  };
  return Object.entries(counts).map(([name, value]) => `${name}: ${value}.`).join(" ");
}

function renderProgress(answers) {
  const answeredCount = queries.filter(query => query.row in answers).length;
  getElement("progress").textContent = `${answeredCount} of ${queries.length} answered`;
  for (const [index, marker] of [...getElement("markers").children].entries()) {
    marker.classList.toggle("answered", queries[index].row in answers);
    marker.classList.toggle("suspect", Boolean(queries[index].label));
    marker.ariaCurrent = index === queryIndex;
  }
}

// Shows query `index`. The index `queries.length` shows the summary.
function goToQuery(index) {
  queryIndex = Math.min(Math.max(index, 0), queries.length);
  const query = queries[queryIndex];
  const answers = answerStore.get();
  for (const id of ["player", "choices"]) getElement(id).replaceChildren();
  getElement("gloss-input").value = "";
  document.activeElement.blur();
  getElement("notice").hidden = true;
  document.querySelector("main").hidden = !query;
  getElement("completion").hidden = Boolean(query);
  getElement("undo").disabled = !undoStore.get().length;
  renderProgress(answers);
  if (query) renderQuery(query, answers);
  else getElement("summary").textContent = formatSummary(answers);
}

function resetPlaybackControls() {
  player.playbackRate = player.defaultPlaybackRate = isSlow ? SLOW_PLAYBACK_RATE : 1;
  getElement("slow").ariaPressed = isSlow;
  getElement("pause").ariaPressed = false;
}

function setPaused(isPaused) {
  if (isPaused) player.pause();
  else player.play();
  getElement("pause").ariaPressed = isPaused;
}

function toggleSlowPlayback() {
  isSlow = !isSlow;
  resetPlaybackControls();
  setPaused(false);
}

function stepFrames(frameCount) {
  setPaused(true);
  player.currentTime = (player.currentTime + frameCount * FRAME_SECONDS + player.duration) % player.duration || 0;
}

// Returns the manifest row `cells` with the label `gloss`. An answer is a person's label, even if it equals the model's.
function applyAnswer(cells, gloss) {
  const authorIndex = manifestColumns.indexOf("labelled_by");
  const labeledCells = cells.with(manifestColumns.indexOf("label"), gloss);
  return cells[authorIndex]?.toLowerCase() === "model" ? labeledCells.with(authorIndex, "person") : labeledCells;
}

// As in data/tables.py, a leading apostrophe stops a spreadsheet from evaluating the text as a formula.
const escapeCsvCell = text => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;

function saveManifest() {
  const answers = answerStore.get();
  const rows = Object.entries(manifestRows).map(([row, cells]) => (
    row in answers ? applyAnswer(cells, answers[row]) : cells
  ));
  const lines = [manifestColumns, ...rows].map(cells => cells.map(escapeCsvCell).join(",") + "\n");
  const file = new Blob(["\ufeff", ...lines], { type: "text/csv" });
  createElement("a", { href: URL.createObjectURL(file), download: `labelled-${storageKey}.csv` }).click();
}

// Returns the shortcut of a keyboard event. A digit is identified by its physical key, as is any key for which the
// keyboard layout gives no Latin character.
function getShortcut({ key, code }) {
  const physicalKey = { Slash: "/", Comma: ",", Period: "." }[code] ?? code.replace(/^(Key|Digit)/, "");
  return (/^[ -~]+$/.test(key) && (key === "/" || !code.startsWith("Digit")) ? key : physicalKey).toLowerCase();
}

function handleKeyDown(event) {
  const glossInput = getElement("gloss-input");
  if (event.key === "Escape") glossInput.blur();
  if (event.target === glossInput || event.ctrlKey || event.metaKey || event.altKey) return;
  const shortcut = getShortcut(event);
  const buttons = [...document.querySelectorAll("[data-key]")];
  const visibleButton = buttons.find(button => button.dataset.key === shortcut && button.offsetParent);
  if (!visibleButton && shortcut !== "/") return;
  event.preventDefault();
  if (!visibleButton) glossInput.focus();
  else if (!event.repeat || /^(arrow|[,.])/.test(shortcut)) visibleButton.click();
}

const handlersByShortcut = {
  arrowleft: () => goToQuery(queryIndex - 1),
  arrowright: () => goToQuery(queryIndex + 1),
  backspace: undoAnswer,
  s: saveManifest,
  " ": () => setPaused(!player.paused),
  m: toggleSlowPlayback,
  ",": () => stepFrames(-1),
  ".": () => stepFrames(1),
};
for (const button of document.querySelectorAll("[data-key]")) button.onclick = handlersByShortcut[button.dataset.key];
document.onkeydown = handleKeyDown;
getElement("gloss-form").onsubmit = event => {
  event.preventDefault();
  const text = getElement("gloss-input").value;
  if (text.trim()) submitTypedAnswer(text);
};
for (const [index, query] of queries.entries()) {
  const marker = createElement("button", { title: query.name, tabIndex: -1, onclick: () => goToQuery(index) });
  getElement("markers").append(marker);
}
const firstUnansweredIndex = queries.findIndex(query => !(query.row in answerStore.get()));
goToQuery(firstUnansweredIndex < 0 ? queries.length : firstUnansweredIndex);
