"""The operators that decide (sort, suppress, compare, round), where rounding can change everything."""

from __future__ import annotations

import re

from ..graph import Node

SUPPRESSES = re.compile(r"_contrib_(box_nms|MultiBoxDetection|(Multi)?Proposal|bipartite_matching)")
# A rounding in their second input can put a bin's edge, or a sample, on another pixel or outside.
ON_PLACES = re.compile(
    r"ROIPooling|_contrib_(ROIAlign|PSROIPooling|DeformableConvolution)|_npx_deformable_convolution"
)
_DECIDES = re.compile(
    r"(_npi_|broadcast_|_)?(argsort|topk|argm(ax|in)(_channel)?|floor|ceil|a?round|rint|fix|trunc"
    r"|sign|((greater|less(er)?|not)_equal|greater|less(er)?|equal)(_scalar)?)"
)


def decides(node: Node) -> bool:
    if node.op == "Cast":
        return "float" not in node.attrs["dtype"]
    return any(each.fullmatch(node.op) for each in (_DECIDES, ON_PLACES, SUPPRESSES))
