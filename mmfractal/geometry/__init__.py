"""Curves through a token grid, and what the paper derives from them."""

from .angles import ROPE_MODES, rotary_angles
from .curves import CURVES, curve_order, register_curve, route_orders
from .distortion import structure_distortion
from .hierarchy import EDGE_RULES, hierarchy_levels, register_edge_rule, skip_edges

__all__ = [
    "CURVES",
    "EDGE_RULES",
    "ROPE_MODES",
    "curve_order",
    "hierarchy_levels",
    "register_curve",
    "register_edge_rule",
    "rotary_angles",
    "route_orders",
    "skip_edges",
    "structure_distortion",
]
