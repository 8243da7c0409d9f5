"""Rules that translate JAX primitives to ONNX operators.

A rule takes the builder, a `Value` with the shape and dtype of the primitive's first result, the operands, and the
primitive's parameters under JAX's names. It returns a tensor's name or a `Value`, or a list for several results.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sslr_jax.data import limits
from sslr_jax.errors import SslrError
from sslr_jax.export.translator.builder import SLICE_END, Dim, GraphBuilder, Operand, Value, is_symbolic

type Rule = Callable[..., str | Value | list[str] | list[Value]]

RULES: dict[str, Rule] = {}  # by the primitive's name

_IDENTICALLY_NAMED_PRIMITIVES = "abs add and div exp log max min mul neg not or pow round sign sqrt sub tanh xor"
_ELEMENTWISE_OPERATORS = {name: name.title() for name in _IDENTICALLY_NAMED_PRIMITIVES.split()} | {
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "logistic": "Sigmoid",
    "lt": "Less",
}
_REDUCTION_OPERATORS = {
    "reduce_sum": "ReduceSum",
    "reduce_prod": "ReduceProd",
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_or": "ReduceMax",
    "reduce_and": "ReduceMin",
}


def _register_rule[RuleType: Rule](*primitive_names: str) -> Callable[[RuleType], RuleType]:
    def register(rule: RuleType) -> RuleType:
        RULES.update(dict.fromkeys(primitive_names, rule))
        return rule

    return register


def _make_elementwise_rule(translate: Callable[..., str]) -> Rule:
    """Wraps `translate` so that it gets unbroadcast operands. A broadcast that they all share stays deferred."""

    def translate_elementwise(builder: GraphBuilder, result: Value, *operands: Value, **params: Any) -> Value:
        shapes = [operand.tensor_shape for operand in operands if operand.tensor_shape]
        tensor_shape = tuple(next((dim for dim in dims if dim != 1), 1) for dims in zip(*shapes, strict=True))
        expanded = [builder.expand_short_axis(operand, tensor_shape) for operand in operands]
        tensors = [dataclasses.replace(operand, shape=operand.tensor_shape) for operand in expanded]
        name = translate(builder, result, *tensors, **params)
        return dataclasses.replace(result, name=name, tensor_shape=tensor_shape)

    return translate_elementwise


def _translate_directly(operator: str, builder: GraphBuilder, result: Value, *operands: Value, **_: Any) -> str:
    return builder.add_node(operator, *operands)


def _translate_select(builder: GraphBuilder, result: Value, condition: Value, if_false: Value, if_true: Value) -> str:
    if result.dtype == bool:  # ONNX Runtime has no Where for booleans
        true_term = builder.add_node("And", condition, if_true)
        false_term = builder.add_node("And", builder.add_node("Not", condition), if_false)
        return builder.add_node("Or", true_term, false_term)
    return builder.add_node("Where", condition, if_true, if_false)


def _translate_power(builder: GraphBuilder, result: Value, x: Value, y: int = 2) -> str:
    return builder.add_node("Mul", x, x) if y == 2 else builder.add_node("Pow", x, np.float32(y))


_ELEMENTWISE_TRANSLATIONS: dict[str, Callable[..., str]] = {
    **{name: functools.partial(_translate_directly, operator) for name, operator in _ELEMENTWISE_OPERATORS.items()},
    "convert_element_type": lambda builder, result, x, **_: builder.cast(x, result.dtype),
    "integer_pow": _translate_power,
    "is_finite": lambda builder, _, x: builder.add_node("Less", builder.add_node("Abs", x), np.float32(np.inf)),
    "ne": lambda builder, _, x, y: builder.add_node("Not", builder.add_node("Equal", x, y)),
    "rsqrt": lambda builder, _, x, **__: builder.add_node("Reciprocal", builder.add_node("Sqrt", x)),
    "select_n": _translate_select,
    "square": _translate_power,
}
RULES |= {name: _make_elementwise_rule(translate) for name, translate in _ELEMENTWISE_TRANSLATIONS.items()}
RULES |= {
    "concatenate": lambda builder, _, *operands, dimension: builder.add_node("Concat", *operands, axis=dimension),
    "copy": lambda builder, _, x: x,
    "cumsum": lambda builder, _, x, axis, reverse: builder.add_node("CumSum", x, np.int64(axis), reverse=int(reverse)),
    "dim_as_value": lambda builder, _, dim: builder.evaluate_dim(dim),
    "platform_index": lambda builder, _, platforms: builder.add_constant(np.array(len(platforms) - 1, np.int32)),
    "split": lambda builder, _, x, sizes, axis: builder.add_multi_output_node(len(sizes), "Split", x, sizes, axis=axis),
    "stop_gradient": lambda builder, _, x: x,
    "tile": lambda builder, _, x, reps: builder.add_node("Tile", x, reps),
    "transpose": lambda builder, _, x, permutation: builder.transpose(x, permutation),
}


@_register_rule("stack")
def _translate_stack(builder: GraphBuilder, result: Value, *operands: Value, axis: int) -> str:
    return builder.add_node("Concat", *(builder.add_node("Unsqueeze", x, [axis]) for x in operands), axis=axis)


@_register_rule("unstack")
def _translate_unstack(builder: GraphBuilder, result: Value, x: Value, axis: int) -> list[str]:
    return [builder.add_node("Gather", x, np.int64(index), axis=axis) for index in range(x.shape[axis])]


@_register_rule("reshape", "squeeze")
def _translate_reshape(builder: GraphBuilder, result: Value, x: Value, **_: Any) -> str:
    return builder.reshape(x, result.shape)


@_register_rule("broadcast_in_dim")
def _translate_broadcast(
    builder: GraphBuilder, result: Value, x: Value, broadcast_dimensions: Sequence[int], **_: Any
) -> Value:
    if not x.tensor_shape:
        return dataclasses.replace(result, name=x.name, tensor_shape=())
    sizes_by_axis = dict(zip(broadcast_dimensions, x.tensor_shape, strict=True))
    tensor_shape = tuple(sizes_by_axis.get(axis, 1) for axis in range(len(result.shape)))
    name = x.name if tensor_shape == x.tensor_shape else builder.reshape(x.name, tensor_shape)
    return dataclasses.replace(result, name=name, tensor_shape=tensor_shape)


@_register_rule("iota")
def _translate_iota(builder: GraphBuilder, result: Value, dimension: int, **_: Any) -> Value:
    size = result.shape[dimension]
    indices = Value.from_tensor(builder.add_range(size), [size], np.int32)
    values = Value.from_tensor(builder.cast(indices, result.dtype), [size], result.dtype)
    return _translate_broadcast(builder, result, values, [dimension])


@_register_rule("rev")
def _translate_reverse(builder: GraphBuilder, result: Value, x: Value, dimensions: Sequence[int]) -> str:
    axis_count = len(dimensions)
    return builder.add_node("Slice", x, [-1] * axis_count, [-SLICE_END] * axis_count, dimensions, [-1] * axis_count)


@_register_rule("pad")
def _translate_pad(
    builder: GraphBuilder, result: Value, x: Value, padding_value: Value, padding_config: Sequence[Sequence[int]]
) -> str:
    low_padding, high_padding, _ = zip(*padding_config, strict=True)
    return builder.add_node("Pad", x, [*low_padding, *high_padding], padding_value)


@_register_rule("slice")
def _translate_slice(
    builder: GraphBuilder,
    result: Value,
    x: Value,
    start_indices: Sequence[Dim],
    limit_indices: Sequence[Dim],
    strides: Sequence[int] | None,
) -> str:
    def convert_bounds(bounds: Sequence[Dim]) -> list[int]:
        """Makes each symbolic bound relative to the end of its axis."""
        return [
            (bound - size or SLICE_END) if is_symbolic(bound) else bound
            for bound, size in zip(bounds, x.shape, strict=True)
        ]

    # One entry of the last axis, such as the x of each point, is faster to gather as a row.
    if len(x.shape) > 2 and result.shape == (*x.shape[:-1], 1):
        rows = builder.transpose(builder.reshape(x, [-1, x.shape[-1]]), [1, 0])
        return builder.reshape(builder.add_node("Gather", rows, np.int64(start_indices[-1])), result.shape)
    starts, ends = convert_bounds(start_indices), convert_bounds(limit_indices)
    return builder.add_node("Slice", x, starts, ends, range(len(x.shape)), strides or [1] * len(x.shape))


@_register_rule("dynamic_slice")
def _translate_dynamic_slice(
    builder: GraphBuilder, result: Value, x: Value, *starts: Value, slice_sizes: Sequence[Dim]
) -> Value:
    return _slice_block(builder, x, {axis: start.name for axis, start in enumerate(starts)}, slice_sizes)


def _slice_block(builder: GraphBuilder, x: Value, starts_by_axis: dict[int, str], sizes: Sequence[Dim]) -> Value:
    """Slices a block of `sizes` from `x`. It begins at the scalars `starts_by_axis`, and at 0 on the other axes."""
    block: Operand = x
    for axis, (size, full_size) in enumerate(zip(sizes, x.shape, strict=True)):
        if size != full_size:
            start = _clamp_index(builder, starts_by_axis.get(axis, builder.evaluate_dim(0)), full_size - size)
            end = builder.add_node("Add", start, builder.evaluate_dim(size))
            bounds = [builder.reshape(bound, [1]) for bound in (start, end)]
            block = builder.add_node("Slice", block, *bounds, np.array([axis], np.int32))
    return block if isinstance(block, Value) else Value.from_tensor(str(block), sizes, x.dtype)


def _clamp_index(builder: GraphBuilder, index: str, max_index: Dim) -> str:
    """Clamps `index` to [0, `max_index`], as JAX does with an index that is out of bounds."""
    return builder.add_node("Clip", index, np.int32(0), builder.evaluate_dim(max_index))


@_register_rule("gather")
def _translate_gather(
    builder: GraphBuilder,
    result: Value,
    x: Value,
    indices: Value,
    dimension_numbers: Any,
    slice_sizes: Sequence[Dim],
    **_: Any,
) -> str:
    """Flattens all indexed axes into one, since ONNX's fast `Gather` indexes a single axis."""
    batch_shape = indices.shape[:-1]
    indices_by_axis = {
        axis: builder.add_node("Gather", indices, np.int64(position), axis=-1)
        for position, axis in enumerate(dimension_numbers.start_index_map)
    }
    if not batch_shape:
        return builder.reshape(_slice_block(builder, x, indices_by_axis, slice_sizes), result.shape)
    for operand_axis, batch_axis in zip(
        dimension_numbers.operand_batching_dims, dimension_numbers.start_indices_batching_dims, strict=True
    ):
        range_shape = [size if axis == batch_axis else 1 for axis, size in enumerate(batch_shape)]
        indices_by_axis[operand_axis] = builder.reshape(builder.add_range(batch_shape[batch_axis]), range_shape)
    indexed_axes = sorted(axis for axis in indices_by_axis if slice_sizes[axis] == 1)
    # An axis with indices and a slice size above 1 comes from a plain slice, whose start is the same in every row.
    starts_by_axis = {
        axis: builder.add_node("ReduceMin", axis_indices, keepdims=0)
        for axis, axis_indices in indices_by_axis.items()
        if axis not in indexed_axes
    }
    block_sizes = [x.shape[axis] if axis in indexed_axes else size for axis, size in enumerate(slice_sizes)]
    x = _slice_block(builder, x, starts_by_axis, block_sizes)
    first_axis = indexed_axes[0]
    flat_indices = _clamp_index(builder, indices_by_axis[first_axis], x.shape[first_axis] - 1)
    for axis in indexed_axes[1:]:
        offsets = builder.add_node("Mul", flat_indices, builder.evaluate_dim(x.shape[axis]))
        flat_indices = builder.add_node("Add", offsets, _clamp_index(builder, indices_by_axis[axis], x.shape[axis] - 1))

    leading_axes = list(range(first_axis))
    trailing_axes = [axis for axis in range(first_axis, len(x.shape)) if axis not in indexed_axes]
    flattened = builder.transpose(x, [*leading_axes, *indexed_axes, *trailing_axes])
    if len(indexed_axes) > 1:
        flat_size = math.prod(x.shape[axis] for axis in indexed_axes)
        flat_shape = [*x.shape[:first_axis], flat_size, *(x.shape[axis] for axis in trailing_axes)]
        flattened = builder.reshape(flattened, flat_shape)
    gathered = builder.add_node("Gather", flattened, flat_indices, axis=first_axis)

    # `gathered` has the leading axes, the batch axes and the trailing axes. `offset_dims` gives their final order.
    dropped_axes = {*dimension_numbers.collapsed_slice_dims, *dimension_numbers.operand_batching_dims}
    kept_axes = [axis for axis in range(len(x.shape)) if axis not in dropped_axes]
    result_axes = dict(zip(kept_axes, dimension_numbers.offset_dims, strict=True))
    destinations = [
        *(result_axes.get(axis, -1) for axis in leading_axes),
        *(axis for axis in range(len(result.shape)) if axis not in dimension_numbers.offset_dims),
        *(result_axes.get(axis, -1) for axis in trailing_axes),
    ]
    gathered = builder.transpose(gathered, np.argsort(destinations, kind="stable").tolist())
    has_result_shape = sorted(destinations) == list(range(len(result.shape)))
    return gathered if has_result_shape else builder.reshape(gathered, result.shape)


def _translate_scatter(
    reduction: str, builder: GraphBuilder, result: Value, x: Value, indices: Value, updates: Value, **_: Any
) -> str:
    """Scatters along the first axis. ONNX Runtime may run `ScatterND` on threads that race on a repeated index."""
    rows = builder.reshape(updates, [-1, *x.shape[1:]])
    row_indices = builder.reshape(indices, [-1, *[1] * len(x.shape[1:])])
    element_indices = builder.add_node("Expand", row_indices, builder.add_node("Shape", rows))
    return builder.add_node("ScatterElements", x, element_indices, rows, reduction=reduction)


def _translate_reduction(
    operator: str, builder: GraphBuilder, result: Value, x: Value, axes: Sequence[int], **_: Any
) -> str:
    attributes = {"keepdims": 0, "noop_with_empty_axes": 1}
    if x.dtype == bool:
        return builder.cast(builder.add_node(operator, builder.cast(x, np.int32), axes, **attributes), bool)
    return builder.add_node(operator, x, axes, **attributes)


def _translate_cumulative_extremum(
    operator: str, builder: GraphBuilder, result: Value, x: Value, axis: int, reverse: bool
) -> str:
    """ONNX has no cumulative maximum or minimum. Each round doubles the window, until it covers the longest clip."""
    indices = builder.add_range(x.shape[axis])
    extrema = builder.materialize(x)
    for exponent in range(limits.MAX_CLIP_FRAMES.bit_length()):
        shifted_indices = builder.add_node("Add" if reverse else "Sub", indices, np.int32(2**exponent))
        shifted_indices = _clamp_index(builder, shifted_indices, x.shape[axis] - 1)
        extrema = builder.add_node(operator, extrema, builder.add_node("Gather", extrema, shifted_indices, axis=axis))
    return extrema


RULES |= {f"scatter-{name}": functools.partial(_translate_scatter, name) for name in ("add", "max")}
RULES |= {name: functools.partial(_translate_reduction, operator) for name, operator in _REDUCTION_OPERATORS.items()}
RULES |= {f"cum{name}": functools.partial(_translate_cumulative_extremum, name.title()) for name in ("max", "min")}


@_register_rule("argmax")
def _translate_argmax(builder: GraphBuilder, result: Value, x: Value, axes: Sequence[int], **_: Any) -> str:
    return builder.cast(builder.add_node("ArgMax", builder.cast(x, np.float32), axis=axes[0], keepdims=0), np.int32)


@_register_rule("top_k")
def _translate_top_k(builder: GraphBuilder, result: Value, x: Value, k: int, axis: int, **_: Any) -> list[str]:
    values, indices = builder.add_multi_output_node(2, "TopK", x, [k], axis=axis)
    return [values, builder.cast(indices, np.int32)]


@_register_rule("dot_general")
def _translate_dot_general(
    builder: GraphBuilder, result: Value, left: Value, right: Value, dimension_numbers: Any, **_: Any
) -> str:
    def reshape_to_matrices(
        x: Value, contracting_axes: Sequence[int], batch_axes: Sequence[int], *, is_left: bool
    ) -> str:
        free_axes = [axis for axis in range(len(x.shape)) if axis not in (*contracting_axes, *batch_axes)]
        row_axes, column_axes = (free_axes, contracting_axes) if is_left else (contracting_axes, free_axes)
        matrix_shape = [math.prod(x.shape[axis] for axis in axes) for axes in (row_axes, column_axes)]
        transposed = builder.transpose(x, [*batch_axes, *row_axes, *column_axes])
        return builder.reshape(transposed, [*(x.shape[axis] for axis in batch_axes), *matrix_shape])

    (left_contracting_axes, right_contracting_axes), (left_batch_axes, right_batch_axes) = dimension_numbers
    left_matrices = reshape_to_matrices(left, left_contracting_axes, left_batch_axes, is_left=True)
    right_matrices = reshape_to_matrices(right, right_contracting_axes, right_batch_axes, is_left=False)
    return builder.reshape(builder.add_node("MatMul", left_matrices, right_matrices), result.shape)


@_register_rule("conv_general_dilated")
def _translate_convolution(
    builder: GraphBuilder,
    result: Value,
    x: Value,
    kernel: Value,
    window_strides: Sequence[int],
    padding: Sequence[Sequence[int]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: Any,
    feature_group_count: int,
    **_: Any,
) -> str:
    """Transposes to ONNX's order of axes and back. That order is the one in which `dimension_numbers` lists them."""
    if any(factor != 1 for factor in lhs_dilation):
        raise SslrError("The model has a transposed convolution, which the export cannot translate. Use another layer.")
    low_padding, high_padding = zip(*padding, strict=True)
    name = builder.add_node(
        "Conv",
        builder.transpose(x, dimension_numbers.lhs_spec),
        builder.transpose(kernel, dimension_numbers.rhs_spec),
        strides=window_strides,
        pads=[*low_padding, *high_padding],
        dilations=rhs_dilation,
        group=feature_group_count,
    )
    return builder.transpose(name, np.argsort(dimension_numbers.out_spec).tolist())
