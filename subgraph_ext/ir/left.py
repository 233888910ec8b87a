"""Why each of MXNet's other operators stays with it. A test holds that every one has a reason."""

from __future__ import annotations

import functools
import re

# A reason, and patterns for the names. The first that matches counts.
REASONS = {
    "it serves only in training": """
        _backward.* .*_backward.* (?!_npx_index).*_update.* .*_grad _grad_add _zeros_without_dtype
        _NoGradient CTCLoss softmax_cross_entropy
        (multi_)?all_finite multi_lars multi_sum_sq reset_arrays _contrib_MultiBoxTarget
        _contrib_box_encode _contrib_bipartite_matching _contrib_hawkesll _contrib_calibrate_entropy
        _random_pdf_.* _sample_unique_zipfian _image_random_.* _image_adjust_lighting
    """,
    "it draws from a binomial distribution, which neither the steps nor ONNX have": """
        _(random|sample)_binomial _npi_multinomial
    """,
    "MXNet's inference rewrites the shapes of its inputs": "_npi_(d|h|column_)stack",
    "MXNet 2.0 does not save its attributes": "_npx_(foreach|cond|while_loop)",
    "the shape of its result depends on values, and a plan knows every shape before it runs": """
        _contrib_boolean_mask _contrib_dynamic_reshape _npx_nonzero _npi_(unique|bincount|delete)
        _npi_insert_.* _npi_advanced_indexing.* _npi_boolean_mask_assign_.*
    """,
    "it factorises a matrix, for which MXNet has LAPACK": """
        _linalg_(det|slogdet|inverse|gelqf|potr[fi]|syevd|trsm) _npi_(cholesky|eig.*|pinv.*|qr|svd)
        _npi_(lstsq|solve|tensorinv|tensorsolve|matrix_rank.*)
    """,
    "it works on sparse arrays": """
        _contrib_(dgl_.*|edge_id|getnnz) _sparse_retain _scatter_(elemwise_div|.*_scalar)
    """,
    "it reads a sparse table; `optimize` makes that dense, and respells the node": """
        _square_sum _contrib_SparseEmbedding
    """,
    "MXNet runs it only on a GPU": "_contrib_(i?fft|count_sketch)",
    "it runs code that is no part of the graph": """
        Custom _CustomFunction _Native _NDArray _CachedOp.* _onednn_ext.* _subgraph_ext_.*
    """,
    "it is for imperative code": """
        _cv.* _imdecode _copyto _CrossDeviceCopy _set_value _onehot_encode fill_element_0index
        _slice_assign.* _scatter_set_nd _npi_share_memory _npi_fill_diagonal _npx_constraint_check
    """,
    "it belongs to a scheme of quantization that has no form here": """
        _contrib_(intgemm_.*|quantize|quantize_asym|quantized_rnn)
    """,
    "it inspects values, for a test or a plot": "_contrib_allclose _histogram",
    "it is the example of MXNet's tutorial on writing an operator": "_contrib_quadratic",
    "its result is always float64": "_npi_interp",
    "it is number theory, or shifts by a tensor: no network does either, and no step": """
        _npi_(gcd|lcm)(_scalar)? _npi_bitwise_(left|right)_shift _npi_rbitwise_.*_shift_scalar
    """,
}


@functools.lru_cache(1024)
def why_left(name: str) -> str | None:
    """None for an operator that MXNet does not have."""
    matches = (why for why, names in REASONS.items() if re.fullmatch("|".join(names.split()), name))
    return next(matches, None)
