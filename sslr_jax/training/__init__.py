"""From a partitioned dataset to a trained model and its run directory."""
