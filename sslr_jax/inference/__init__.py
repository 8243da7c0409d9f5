"""Inference with a trained model: prediction, embedding, spotting, streaming, and teaching from examples."""
