"""Curves through a token grid, and what the paper derives from them."""

from .curves import CURVES, curve_order, route_orders
from .distortion import structure_distortion
from .hierarchy import EDGE_RULES, hierarchy_levels, skip_edges

__all__ = [
    "CURVES",
    "EDGE_RULES",
    "curve_order",
    "hierarchy_levels",
    "route_orders",
    "skip_edges",
    "structure_distortion",
]
