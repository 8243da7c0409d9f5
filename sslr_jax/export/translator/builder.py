"""Construction of an ONNX graph whose shapes are static except for one symbolic dimension."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

type Dim = Any  # an int, or a JAX expression in the symbolic dimension
type Shape = tuple[Dim, ...]
# A string is a tensor's name. A sequence becomes an int64 constant, which ONNX requires for axes and shapes.
type Operand = str | np.ndarray | np.generic | Sequence[int] | Value

SLICE_END = 2**62  # a slice bound beyond the end of any axis


@dataclasses.dataclass(frozen=True)
class Value:
    """A JAX array, represented by an ONNX tensor that broadcasts to it.

    JAX broadcasts explicitly before an operation, and ONNX implicitly within it. So a broadcast is only recorded here,
    and is materialised when an operation needs the full shape.

    Attributes:
      name: the tensor's name.
      shape: the array's shape.
      dtype: the tensor's dtype.
      tensor_shape: the tensor's shape, which broadcasts to `shape`.
    """

    name: str
    shape: Shape
    dtype: np.dtype
    tensor_shape: Shape

    @classmethod
    def from_tensor(cls, name: str, shape: Sequence[Dim], dtype: Any) -> Value:
        """Wraps the tensor `name`. Integers become int32, since ONNX Runtime lacks many kernels for smaller types."""
        dtype = np.dtype(np.int32 if np.issubdtype(dtype, np.integer) else dtype)
        return cls(name, tuple(shape), dtype, tuple(shape))

    def to_value_info(self) -> onnx.ValueInfoProto:
        """Returns this value's declaration as a graph input or output."""
        shape = [str(dim) if is_symbolic(dim) else int(dim) for dim in self.shape]
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)


def is_symbolic(dim: Dim) -> bool:
    """Returns whether `dim` depends on the symbolic dimension."""
    return jax.export.is_symbolic_dim(dim)


class GraphBuilder:
    """Collects the nodes of a graph or a subgraph. Identical constants and nodes are deduplicated.

    Methods that add nodes return the name of the resulting tensor, unless they are annotated otherwise.

    Args:
      first_input: the graph's input whose first axis is the symbolic dimension.
      parent: for the body of a loop or a branch, the builder of the enclosing graph, which owns the constants.
    """

    def __init__(self, first_input: Value, parent: GraphBuilder | None = None) -> None:
        self._first_input = first_input
        self._name_counter: itertools.count[int] = parent._name_counter if parent else itertools.count()
        self._constants: dict[bytes, onnx.TensorProto] = parent._constants if parent else {}
        self._scalar_constants: dict[str, np.ndarray] = parent._scalar_constants if parent else {}
        self._outputs_by_node: dict[bytes, list[str]] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._is_subgraph = parent is not None

    def create_subgraph_builder(self) -> GraphBuilder:
        """Returns a builder for the body of a loop or a branch in this graph."""
        return GraphBuilder(self._first_input, self)

    def generate_name(self) -> str:
        """Returns a name that is unique in the graph and its subgraphs."""
        return f"v{next(self._name_counter)}"

    def add_constant(self, array: Any) -> Value:
        """Adds `array` as a constant, with the dtype that `Value.from_tensor` gives it."""
        value = Value.from_tensor("", np.shape(array), np.asarray(array).dtype)
        return dataclasses.replace(value, name=self.materialize(np.asarray(array, value.dtype)))

    def add_node(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Adds the ONNX `operator` with the inputs `operands`, the given `attributes` and one output."""
        return self.add_multi_output_node(1, operator, *operands, **attributes)[0]

    def add_multi_output_node(
        self, output_count: int, operator: str, *operands: Operand, **attributes: Any
    ) -> list[str]:
        """Adds a node as `add_node` does, and returns the names of its `output_count` outputs."""
        node = helper.make_node(operator, list(map(self.materialize, operands)), [], **attributes)
        if (key := node.SerializeToString()) not in self._outputs_by_node:
            self._outputs_by_node[key] = [self.generate_name() for _ in range(output_count)]
            node.output.extend(self._outputs_by_node[key])
            self._nodes.append(node)
        return self._outputs_by_node[key]

    def expand_short_axis(self, value: Value, shape: Shape) -> Value:
        """Materialises the broadcast of `value` along the last axis of `shape`, if that has 2 or 3 entries.

        ONNX Runtime is ten times as slow when it broadcasts along such an axis, for example that of x and y.
        """
        if len(value.tensor_shape) < 2 or value.tensor_shape[-2:] != (shape[-2], 1) or shape[-1] not in (2, 3):
            return value
        name = self.add_node("Concat", *[value.name] * shape[-1], axis=-1)
        return dataclasses.replace(value, name=name, tensor_shape=(*value.tensor_shape[:-1], shape[-1]))

    def cast(self, operand: Operand, dtype: Any) -> str:
        """Casts `operand` to `dtype`. A scalar constant is cast at build time."""
        if isinstance(operand, Value) and operand.dtype == dtype:
            return self.materialize(operand)
        if isinstance(operand, Value) and operand.name in self._scalar_constants and not operand.shape:
            return self.materialize(self._scalar_constants[operand.name].astype(dtype))
        return self.add_node("Cast", operand, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def evaluate_dim(self, dim: Dim) -> str:
        """Adds `dim` as an int32 scalar. A symbolic `dim` must be the symbolic dimension plus a constant."""
        if not is_symbolic(dim):
            return self.add_constant(dim).name
        length = self.cast(self.add_node("Gather", self.add_node("Shape", self._first_input), np.int64(0)), np.int32)
        offset = dim - self._first_input.shape[0]
        return self.add_node("Add", length, np.int32(offset)) if offset else length

    def evaluate_shape(self, shape: Sequence[Dim]) -> Operand:
        """Returns `shape` as an int64 vector."""
        if not any(map(is_symbolic, shape)):
            return list(shape)
        dims = [self.add_node("Reshape", self.evaluate_dim(dim), [1]) for dim in shape]
        return self.cast(self.add_node("Concat", *dims, axis=0), np.int64)

    def add_range(self, dim: Dim) -> str:
        """Adds the int32 vector from 0 to `dim` - 1."""
        return self.add_node("Range", np.int32(0), self.evaluate_dim(dim), np.int32(1))

    def reshape(self, operand: Operand, shape: Sequence[Dim]) -> str:
        """Reshapes `operand` to `shape`, which may have one symbolic dimension."""
        return self.add_node("Reshape", operand, [-1 if is_symbolic(dim) else dim for dim in shape])

    def transpose(self, operand: Operand, permutation: Sequence[int]) -> str:
        """Permutes the axes of `operand`. The identity `permutation` adds no `Transpose` node."""
        if list(permutation) == sorted(permutation):
            return self.materialize(operand)
        return self.add_node("Transpose", operand, perm=list(permutation))

    def materialize(self, operand: Operand) -> str:
        """Returns the name of a tensor with the full shape of `operand`, and adds any broadcast or constant for it."""
        if isinstance(operand, str):
            return operand
        if isinstance(operand, Value):
            value = self.expand_short_axis(operand, operand.shape)
            if value.tensor_shape == value.shape:
                return value.name
            return self.add_node("Expand", value.name, self.evaluate_shape(value.shape))
        tensor = numpy_helper.from_array(np.asarray(operand, getattr(operand, "dtype", np.int64)))
        if (key := tensor.SerializeToString()) not in self._constants:
            tensor.name = self.generate_name()
            self._constants[key] = tensor
            if not tensor.dims:
                self._scalar_constants[tensor.name] = numpy_helper.to_array(tensor)
        return self._constants[key].name

    def build_graph(
        self, inputs: Sequence[Value], outputs: Sequence[Value], output_names: Sequence[str] = ()
    ) -> onnx.GraphProto:
        """Builds the graph, with only the nodes and constants that its outputs depend on.

        Args:
          inputs: the graph's inputs.
          outputs: the graph's outputs.
          output_names: one name per output; generated names by default.
        """
        output_names = output_names or [self.generate_name() for _ in outputs]
        named_outputs = list(zip(output_names, outputs, strict=True))
        output_nodes = [
            helper.make_node("Identity", [self.materialize(value)], [name]) for name, value in named_outputs
        ]
        live_names, live_nodes = set(output_names), []
        for node in reversed([*self._nodes, *output_nodes]):
            if live_names.intersection(node.output):
                live_nodes.append(node)
                live_names |= _collect_input_names(node)
        return helper.make_graph(
            live_nodes[::-1],
            self.generate_name(),
            [value.to_value_info() for value in inputs],
            [dataclasses.replace(value, name=name).to_value_info() for name, value in named_outputs],
            [] if self._is_subgraph else [tensor for tensor in self._constants.values() if tensor.name in live_names],
        )


def _collect_input_names(node: onnx.NodeProto) -> set[str]:
    """Returns the names of the tensors that `node` or its subgraphs read."""
    subgraph_nodes = (child for attribute in node.attribute for child in attribute.g.node)
    return set(node.input).union(*map(_collect_input_names, subgraph_nodes))
