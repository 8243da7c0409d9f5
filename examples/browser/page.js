// Records frames while the space bar or the button is held, and then shows the prediction.

import { loadRecognizer } from "./recognizer.js";

const MAX_RECORDING_SECONDS = 8;
const MAX_LISTED_PREDICTIONS = 3;
const MESSAGES_BY_STATUS = {
  unknown: "Not a sign that I know. The nearest are:",
  several_signs: "That was several signs. Make one at a time.",
  no_sign: "I saw no sign.",
  error: "I need to see your upper body too.",
};

const video = document.querySelector("video");
const button = document.querySelector("button");
const answerElement = document.querySelector("#answer");
const predictionList = document.querySelector("#predictions");
const termsElement = document.querySelector("#terms");

const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

function showMessage(text, predictions = []) {
  answerElement.textContent = text;
  // U+2068 and U+2069 isolate the gloss, which may be right-to-left text.
  const lines = predictions.map(({ gloss, probability }) => `\u2068${gloss}\u2069: ${formatPercent(probability)}`);
  const items = lines.map((textContent) => Object.assign(document.createElement("li"), { textContent }));
  predictionList.replaceChildren(...items);
}

// Returns ImageBitmaps, `fps` per second, until the button is released. Tracking runs afterwards, so that a slow
// device drops no frame. Only the displayed video is mirrored.
async function recordFrames(fps) {
  const frames = [];
  const startMs = performance.now();
  do {
    frames.push(await createImageBitmap(video));
    await new Promise((resolve) => setTimeout(resolve, startMs + (1000 * frames.length) / fps - performance.now()));
  } while (button.ariaPressed === "true" && frames.length < MAX_RECORDING_SECONDS * fps);
  return frames;
}

async function recognizeSign(recognizer) {
  button.ariaPressed = "true";
  showMessage("Sign now…");
  const frames = await recordFrames(recognizer.fps);
  Object.assign(button, { ariaPressed: "false", disabled: true });
  try {
    const showProgress = (fraction) => showMessage(`Looking… ${formatPercent(fraction)}`);
    const { status, guesses: predictions } = await recognizer.predict(frames, showProgress);
    showMessage(MESSAGES_BY_STATUS[status] ?? predictions[0].gloss, predictions.slice(0, MAX_LISTED_PREDICTIONS));
  } finally {
    for (const frame of frames) frame.close();
    button.disabled = false;
  }
}

try {
  const recognizer = await loadRecognizer("model.onnx", "holistic_landmarker.task");
  termsElement.textContent = recognizer.terms.join(" ");
  showMessage("Allow the camera to begin.");
  video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { width: 640, height: 480 } });
  await video.play();

  let pendingRecognition = null;
  const startRecording = () => {
    pendingRecognition ??= recognizeSign(recognizer)
      .catch((error) => showMessage(error.message))
      .then(() => (pendingRecognition = null));
  };
  const stopRecording = () => (button.ariaPressed = "false");
  button.addEventListener("pointerdown", startRecording);
  addEventListener("keydown", (event) => {
    if (event.code !== "Space") return;
    event.preventDefault();
    if (!event.repeat) startRecording();
  });
  addEventListener("keyup", (event) => event.code === "Space" && stopRecording());
  for (const eventType of ["pointerup", "pointercancel", "blur"]) addEventListener(eventType, stopRecording);
  button.disabled = false;
  showMessage("Ready.");
} catch (error) {
  showMessage(error instanceof DOMException ? `The camera cannot be used: ${error.message}.` : error.message);
}
