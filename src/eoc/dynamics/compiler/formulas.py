"""The scalar form of torch's operations. Truth values are 0.0 and 1.0; `np` is NumPy."""

_SAME_NAME = ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "expm1", "log", "log1p", "log2")
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}

FORMULAS: dict[str, str] = {
    **{name: f"np.{name}({{0}})" for name in (*_SAME_NAME, "log10", "sqrt", "floor", "ceil")},
    **{f"a{name}": f"np.arc{name}({{0}})" for name in _SAME_NAME[:6]},
    **{name: f"1.0 if {{0}} {sign} {{1}} else 0.0" for name, sign in _COMPARISONS.items()},
    **dict.fromkeys(("logical_and", "bitwise_and"), "1.0 if ({0} != 0) & ({1} != 0) else 0.0"),
    **dict.fromkeys(("logical_or", "bitwise_or"), "1.0 if ({0} != 0) | ({1} != 0) else 0.0"),
    **dict.fromkeys(("logical_not", "bitwise_not"), "1.0 if {0} == 0 else 0.0"),
    **dict.fromkeys(("sign", "sgn"), "np.sign({0})"),
    **dict.fromkeys(("maximum", "clamp_min"), "max({0}, {1})"),
    **dict.fromkeys(("minimum", "clamp_max"), "min({0}, {1})"),
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "rsub": "{1} - {0}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "abs": "abs({0})",
    "reciprocal": "1.0 / {0}",
    "rsqrt": "1.0 / np.sqrt({0})",
    "trunc": "np.trunc({0})",
    "round": "np.rint({0})",
    "remainder": "{0} % {1}",
    "fmod": "np.fmod({0}, {1})",
    "atan2": "np.arctan2({0}, {1})",
    "erf": "math.erf({0})",
    "isnan": "1.0 if {0} != {0} else 0.0",
    "where": "{1} if {0} != 0 else {2}",
    "masked_fill": "{2} if {1} != 0 else {0}",
    "relu": "0.0 if {0} < 0 else {0}",
    "hardtanh": "min(max({0}, {1}), {2})",
    "sigmoid": "1.0 / (1.0 + np.exp(-{0}))",
    "threshold_backward": "0.0 if {1} <= {2} else {0}",
    "tanh_backward": "{0} * (1.0 - {1} * {1})",
    "sigmoid_backward": "{0} * {1} * (1.0 - {1})",
}

# Operations that only move numbers: the arguments that hold them, or None to keep their order.
MOVES: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("view", "_unsafe_view", "unsqueeze", "squeeze", "alias", "detach"), None),
    **dict.fromkeys(("clone", "_to_copy", "cast", "expand"), None),
    **dict.fromkeys(("select", "slice", "unbind", "index", "index_select", "gather", "take"), (0,)),
    **dict.fromkeys(("t", "transpose", "permute", "flip", "roll", "repeat", "diagonal"), (0,)),
    **dict.fromkeys(("split", "unsafe_split", "split_with_sizes", "cat", "stack"), (0,)),
    "unfold": (0,),
    "put": (0, 2),
    "index_copy": (0, 3),
}
REDUCTIONS = {"sum": "add", "mean": "add", "amax": "maximum", "amin": "minimum"}
PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
SHAPE_ONLY = {
    **dict.fromkeys(("zeros_like", "new_zeros", "empty_like", "new_empty"), 0),
    **dict.fromkeys(("ones_like", "new_ones"), 1),
}
LOWERED = {*FORMULAS, *MOVES, *REDUCTIONS, *SHAPE_ONLY, *PRODUCTS, "pow", "clamp"}
