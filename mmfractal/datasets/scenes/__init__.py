"""Training on whole scenes, window by window, for change and for land cover."""
