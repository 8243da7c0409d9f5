"""Temporal segmentation: finds the frames of a clip or a recording that contain signing. It needs no model."""
