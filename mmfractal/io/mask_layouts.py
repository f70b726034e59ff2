"""Where ``predict`` writes masks of the training data's kind."""

PREDICTED_MASKS = "predicted_masks"
