"""Converts pixels to keypoints: decoding, tracking, and extraction of a whole dataset."""
