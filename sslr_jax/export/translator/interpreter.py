"""Translation of a traced JAX function to an ONNX graph: each JAX primitive becomes a few ONNX operators.

It covers the primitives that prediction uses. `jax2onnx` covers far more, but it has no reverse scan and no cumulative
maximum of integers, its graph for our model is twice as large, and it needs an older Orbax than ours.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core

from sslr_jax.errors import SslrError
from sslr_jax.export.translator import primitives
from sslr_jax.export.translator.builder import GraphBuilder, Value

# No later versions are needed, and applications may have an older runtime.
OPSET = 18
IR_VERSION = 8

# Primitives that are inlined, and the parameter of each that holds its jaxpr.
_CALL_PRIMITIVES = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def translate_to_onnx(
    function: Callable[..., Any], inputs: dict[str, jax.ShapeDtypeStruct], output_names: Sequence[str]
) -> onnx.ModelProto:
    """Traces a JAX function and translates it to ONNX.

    Args:
      function: takes one positional array per input.
      inputs: the shape and dtype of each input, by its ONNX name. The first input's first axis may be symbolic.
      output_names: the ONNX name of each of the function's flattened outputs.

    Returns:
      The model, with no metadata.

    Raises:
      KeyError: the function uses a primitive that has no rule in `primitives.RULES`.
    """
    input_values = [Value.from_tensor(name, spec.shape, spec.dtype) for name, spec in inputs.items()]
    builder = GraphBuilder(input_values[0])
    output_values = _translate_jaxpr(builder, jax.make_jaxpr(function)(*inputs.values()), input_values)
    graph = builder.build_graph(input_values, output_values, output_names)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _translate_jaxpr(builder: GraphBuilder, jaxpr: Any, operands: Sequence[Value]) -> list[Value]:
    arguments = [*map(builder.add_constant, jaxpr.consts), *operands]
    environment = dict(zip([*jaxpr.constvars, *jaxpr.invars], arguments, strict=True))

    def read_variable(variable: Any) -> Value:
        dtype = variable.aval.dtype
        if isinstance(variable, core.Literal):
            return builder.add_constant(np.asarray(variable.val, dtype))
        return environment[variable]

    for equation in jaxpr.eqns:
        results = [Value.from_tensor("", variable.aval.shape, variable.aval.dtype) for variable in equation.outvars]
        rule = _get_rule(equation.primitive.name)
        rule_output = rule(builder, results[0], *map(read_variable, equation.invars), **equation.params)
        outputs = rule_output if isinstance(rule_output, list) else [rule_output]
        for variable, result, output in zip(equation.outvars, results, outputs, strict=True):
            is_value = isinstance(output, Value)
            environment[variable] = output if is_value else Value.from_tensor(output, result.shape, result.dtype)
    return list(map(read_variable, jaxpr.outvars))


def _get_rule(primitive_name: str) -> primitives.Rule:
    if parameter := _CALL_PRIMITIVES.get(primitive_name):
        return lambda builder, _, *operands, **params: _translate_jaxpr(builder, params[parameter], operands)
    control_flow_rules: dict[str, primitives.Rule] = {"scan": _translate_scan, "cond": _translate_cond}
    if not (rule := control_flow_rules.get(primitive_name) or primitives.RULES.get(primitive_name)):
        raise SslrError(
            f"The model uses the JAX operation {primitive_name!r}, which the export cannot translate. "
            "Express it with other operations, or add a rule to export/translator/primitives.py."
        )
    return rule


def _translate_scan(
    builder: GraphBuilder, result: Value, *operands: Value, jaxpr: Any, ft_in: Any, reverse: bool, **_: Any
) -> list[str]:
    constant_count, carry_count, scan_input_count = map(len, ft_in.unpack())
    body_builder = builder.create_subgraph_builder()
    body_inputs = [
        Value.from_tensor(builder.generate_name(), aval.shape, aval.dtype) for aval in jaxpr.in_avals[constant_count:]
    ]
    body_outputs = _translate_jaxpr(body_builder, jaxpr, [*operands[:constant_count], *body_inputs])
    body = body_builder.build_graph(body_inputs, body_outputs)
    attributes: dict[str, Any] = {"body": body, "num_scan_inputs": scan_input_count}
    if reverse:
        attributes["scan_input_directions"] = [1] * scan_input_count
        attributes["scan_output_directions"] = [1] * (len(body_outputs) - carry_count)
    return builder.add_multi_output_node(len(body_outputs), "Scan", *operands[constant_count:], **attributes)


def _translate_cond(
    builder: GraphBuilder, result: Value, index: Value, *operands: Value, branches: Sequence[Any], **params: Any
) -> list[str] | list[Value]:
    if params.get("branches_platforms"):  # from `platform_dependent`, whose last branch is the default
        return _translate_jaxpr(builder, branches[-1], operands)

    def build_branch(jaxpr: Any) -> onnx.GraphProto:
        branch_builder = builder.create_subgraph_builder()
        return branch_builder.build_graph([], _translate_jaxpr(branch_builder, jaxpr, operands))

    else_branch, then_branch = map(build_branch, branches)
    return builder.add_multi_output_node(
        len(then_branch.output), "If", builder.cast(index, bool), then_branch=then_branch, else_branch=else_branch
    )
