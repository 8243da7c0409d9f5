// The side of the square that holds the encoded points. Each coordinate is one byte, and 0 marks a missing joint.
const COORDINATE_RANGE = 256;
const JOINT_SIZE = 4;
const BODY_COLOR = "#888";
const LEFT_HAND_COLOR = "#e0a030";
const RIGHT_HAND_COLOR = "#3b7dd8";

// Draws one frame. `points` holds the x and y of each joint, and `topology` is `SKELETON_TOPOLOGY` of pages.py.
function drawSkeleton(context, points, { bones, leftHandStart, rightHandStart }) {
  const getPoint = joint => points.subarray(2 * joint, 2 * joint + 2);
  const isVisible = joint => points[2 * joint] !== 0;
  context.clearRect(0, 0, COORDINATE_RANGE, COORDINATE_RANGE);
  for (let joint = 0; joint < leftHandStart; joint++) {
    const [x, y] = getPoint(joint);
    if (isVisible(joint)) context.fillRect(x - JOINT_SIZE / 2, y - JOINT_SIZE / 2, JOINT_SIZE, JOINT_SIZE);
  }
  for (const [startJoint, endJoint] of bones) {
    if (!isVisible(startJoint) || !isVisible(endJoint)) continue;
    const handColor = startJoint >= rightHandStart ? RIGHT_HAND_COLOR : LEFT_HAND_COLOR;
    context.strokeStyle = startJoint < leftHandStart ? BODY_COLOR : handColor;
    context.beginPath();
    context.moveTo(...getPoint(startJoint));
    context.lineTo(...getPoint(endJoint));
    context.stroke();
  }
}

// Plays a result of `encode_animation` in pages.py on a square canvas, until the canvas is removed from the document.
// Returns a player whose properties and methods are a subset of HTMLVideoElement's.
function playSkeleton(canvas, animation, topology) {
  const points = Uint8Array.from(atob(animation.points), character => character.charCodeAt(0));
  const bytesPerFrame = 2 * topology.jointCount;
  const context = canvas.getContext("2d");
  context.setTransform(canvas.width / COORDINATE_RANGE, 0, 0, canvas.width / COORDINATE_RANGE, 0, 0);
  context.fillStyle = BODY_COLOR;
  context.lineWidth = 2;
  context.lineCap = "round";
  const player = {
    currentTime: 0,
    duration: animation.durationSeconds,
    playbackRate: 1,
    paused: false,
    play() { this.paused = false; },
    pause() { this.paused = true; },
  };
  let previousTimeMs;
  requestAnimationFrame(function renderFrame(timeMs) {
    if (!canvas.isConnected) return;
    if (!player.paused) player.currentTime += player.playbackRate * (timeMs - (previousTimeMs ?? timeMs)) / 1000;
    player.currentTime %= player.duration;
    previousTimeMs = timeMs;
    const offset = bytesPerFrame * Math.floor(player.currentTime / player.duration * points.length / bytesPerFrame);
    drawSkeleton(context, points.subarray(offset, offset + bytesPerFrame), topology);
    requestAnimationFrame(renderFrame);
  });
  return player;
}
