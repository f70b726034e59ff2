"""Predicting scenes of any size into GIS layers, for every task that labels pixels."""
