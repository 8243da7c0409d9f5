// Recognises a sign in video frames: MediaPipe tracks the keypoints, and a model from `sslr export` classifies them.

import { FilesetResolver, HolisticLandmarker } from "./node_modules/@mediapipe/tasks-vision/vision_bundle.mjs";
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";

const POINT_COUNT = 75;
const POINT_OFFSETS = { poseLandmarks: 0, leftHandLandmarks: 33, rightHandLandmarks: 54 };
const FORMAT_VERSION = 1;
const METADATA_FIELD_NUMBER = 14; // `metadata_props` in ONNX's ModelProto
const LENGTH_DELIMITED_WIRE_TYPE = 2;

// Loads the ONNX model and MediaPipe's holistic landmarker. Returns `predict`, the frame rate that the model expects,
// and the model's terms of use.
export async function loadRecognizer(modelUrl, landmarkerUrl) {
  const [modelBytes, modelAssetBuffer] = await Promise.all([modelUrl, landmarkerUrl].map(fetchBytes));
  const { glosses, statuses, fps, terms } = readMetadata(modelBytes);
  const session = await ort.InferenceSession.create(modelBytes);
  const wasmFileset = await FilesetResolver.forVisionTasks("node_modules/@mediapipe/tasks-vision/wasm");
  const landmarker = await HolisticLandmarker.createFromOptions(wasmFileset, {
    baseOptions: { modelAssetBuffer },
    runningMode: "VIDEO",
  });
  let timestampMs = 0; // MediaPipe requires timestamps to increase, across clips too

  // Classifies `frames`, which are ImageBitmaps at `fps` per second. Calls `onProgress` with the fraction that has been
  // tracked. Returns the status, and `guesses`: each gloss with its probability, in descending order.
  async function predict(frames, onProgress) {
    const keypoints = new Float32Array(frames.length * POINT_COUNT * 3).fill(NaN);
    for (const [frameIndex, frame] of frames.entries()) {
      timestampMs += 1000 / fps;
      const detection = landmarker.detectForVideo(frame, timestampMs);
      for (const [part, pointOffset] of Object.entries(POINT_OFFSETS)) {
        const coordinates = detection[part][0]?.flatMap(({ x, y, z }) => [x, y, z]) ?? [];
        keypoints.set(coordinates, 3 * (frameIndex * POINT_COUNT + pointOffset));
      }
      onProgress(frameIndex / frames.length);
      await new Promise(setTimeout); // yields to the event loop, so that the page is repainted
    }
    const { probabilities, status } = await session.run({
      keypoints: new ort.Tensor(keypoints, [frames.length, POINT_COUNT, 3]),
      size: new ort.Tensor(Float32Array.of(frames[0].width, frames[0].height)),
    });
    const predictions = glosses.map((gloss, index) => ({ gloss, probability: probabilities.data[index] }));
    return {
      status: statuses[status.data[0]],
      guesses: predictions.filter(({ probability }) => probability).sort((a, b) => b.probability - a.probability),
    };
  }
  return { predict, fps, terms };
}

async function fetchBytes(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} is missing (HTTP ${response.status}). Put it in this page's directory.`);
  return response.bytes();
}

// Reads the metadata from the model's protocol buffer, since ONNX Runtime's web package does not expose it.
function readMetadata(modelBytes) {
  const metadata = {};
  for (const [fieldNumber, entry] of parseFields(modelBytes)) {
    if (fieldNumber !== METADATA_FIELD_NUMBER) continue;
    const [key, value] = [...parseFields(entry)].map(([, bytes]) => new TextDecoder().decode(bytes));
    metadata[key] = JSON.parse(value);
  }
  if (metadata.format_version !== FORMAT_VERSION) {
    const problem = `The model's format_version is ${metadata.format_version}, expected ${FORMAT_VERSION}.`;
    throw new Error(`${problem} Write the model with \`sslr export\`.`);
  }
  return metadata;
}

// Yields the number and bytes of each length-delimited field of a protocol buffer message. Skips varint fields.
function* parseFields(bytes) {
  let offset = 0;
  const readVarint = () => (bytes[offset] & 128 ? (bytes[offset++] & 127) + 128 * readVarint() : bytes[offset++]);
  while (offset < bytes.length) {
    const [tag, value] = [readVarint(), readVarint()];
    if (tag % 8 === LENGTH_DELIMITED_WIRE_TYPE) yield [tag >> 3, bytes.subarray(offset, (offset += value))];
  }
}
