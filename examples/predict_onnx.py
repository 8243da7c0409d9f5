"""Classifies one clip with a model from `sslr export`.

Usage: python predict_onnx.py model.onnx clip.npy WIDTH HEIGHT
`clip.npy` holds MediaPipe's points [frames, 75, 3]. WIDTH and HEIGHT are the video's size in pixels.
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # must precede the import, or ONNX Runtime sends telemetry to Microsoft

import numpy as np
import onnxruntime

model_path, clip_path, *frame_size = sys.argv[1:]
session = onnxruntime.InferenceSession(model_path)
metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
inputs = {"keypoints": np.load(clip_path).astype(np.float32), "size": np.array(frame_size, np.float32)}
probabilities, status, embedding = session.run(None, inputs)
print(metadata["statuses"][status])
if probabilities.any():
    print(metadata["glosses"][probabilities.argmax()], f"{probabilities.max():.0%}")
