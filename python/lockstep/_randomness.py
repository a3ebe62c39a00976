"""Makes dropout and stochastic depth keep everything, in PyTorch and in ONNX alike.

Their scaling stays, so the two can be compared in training mode.
"""

from collections.abc import Iterator
from typing import Any

import onnx
import torch
from onnx.helper import make_node
from torch.utils._python_dispatch import TorchDispatchMode


class KeepingEverything(TorchDispatchMode):
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = func.overloadpacket.__name__.rstrip("_")
        if name == "native_dropout" and args[2] is not False:
            return args[0] / (1 - args[1]), torch.ones_like(args[0], dtype=torch.bool)
        result = func(*args, **(kwargs or {}))
        if name == "bernoulli":
            return result.fill_(1)
        # They are compared with the probability of keeping.
        return result.zero_() if name in ("rand", "rand_like", "uniform") else result


def keep_everything(graph: onnx.GraphProto) -> None:
    one = "lockstep.one"
    noise = {it.output[0] for it in graph.node if it.op_type.startswith("RandomUniform")}

    def rewritten(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        step = node.output[0] + ".step"
        if node.op_type == "Dropout" and len(node.input) > 1:
            yield make_node("Sub", [one, node.input[1]], [step])
            yield make_node("Div", [node.input[0], step], node.output[:1])
        elif node.op_type == "Bernoulli":
            yield make_node("Max", [node.input[0], one], [step])
            yield make_node("Bernoulli", [step], node.output)
        elif node.op_type == "Less" and node.input[0] in noise:
            yield make_node("Less", [node.input[0], one], node.output)
        else:
            yield node

    nodes = [make_node("Constant", [], [one], value_float=1.0)]
    nodes += [new for node in graph.node for new in rewritten(node)]
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    )
