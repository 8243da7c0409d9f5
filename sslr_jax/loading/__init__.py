"""Loads the datasets, clips and recordings that a user names, from keypoint files or from video."""
