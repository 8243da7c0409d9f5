"""The translator from a jaxpr to an ONNX graph. It is independent of the recognition code."""
