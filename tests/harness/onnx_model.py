"""The default embedding model as ONNX, made from its makers' weights: not every machine can fetch the ready-made one."""

import json
import shutil
from pathlib import Path

import numpy
import onnx
from huggingface_hub import snapshot_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class Graph:
    def __init__(self, folder):
        self.weights = load_file(folder / "model.safetensors")
        self.config = json.loads((folder / "config.json").read_text())
        self.nodes, self.constants = [], []

    def op(self, kind, *inputs, **attributes):
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        self.nodes.append(helper.make_node(kind, names, [output := f"n{len(self.nodes)}"], **attributes))
        return output

    def _constant(self, value):
        self.constants.append(numpy_helper.from_array(numpy.array(value), name := f"c{len(self.constants)}"))
        return name

    def dense(self, x, name):
        return self.op(
            "Add", self.op("MatMul", x, self.weights[f"{name}.weight"].T), self.weights[f"{name}.bias"]
        )

    def norm(self, x, y, name):
        scale, bias = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return self.op(
            "LayerNormalization", self.op("Add", x, y), scale, bias, epsilon=self.config["layer_norm_eps"]
        )

    def embeddings(self):
        words, places, types = (
            self.weights[f"embeddings.{kind}_embeddings.weight"]
            for kind in ("word", "position", "token_type")
        )
        used = self.op("Slice", places + types[0], [0], self.op("Shape", "input_ids", start=1), [0])
        return self.norm(self.op("Gather", words, "input_ids"), used, "embeddings")

    def layer(self, x, padding, name):
        count, width = self.config["num_attention_heads"], self.config["hidden_size"]

        def heads(part, order):
            split = self.op(
                "Reshape", self.dense(x, f"{name}.attention.self.{part}"), [0, 0, count, width // count]
            )
            return self.op("Transpose", split, perm=order)

        scores = self.op("MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]))
        scores = self.op("Add", self.op("Mul", scores, numpy.float32((width // count) ** -0.5)), padding)
        mixed = self.op("MatMul", self.op("Softmax", scores), heads("value", [0, 2, 1, 3]))
        mixed = self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, width])
        x = self.norm(self.dense(mixed, f"{name}.attention.output.dense"), x, f"{name}.attention.output")
        wide = self.op("Gelu", self.dense(x, f"{name}.intermediate.dense"))
        return self.norm(self.dense(wide, f"{name}.output.dense"), x, f"{name}.output")


def convert(graph, folder):
    mask = graph.op("Cast", graph.op("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.FLOAT)
    padding = graph.op("Mul", graph.op("Sub", mask, numpy.float32(1)), numpy.float32(1e4))
    x = graph.embeddings()
    for number in range(graph.config["num_hidden_layers"]):
        x = graph.layer(x, padding, f"encoder.layer.{number}")
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["b", "t"])
        for name in ("input_ids", "attention_mask")
    ]
    outputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, ["b", "t", "h"])]
    whole = helper.make_graph(graph.nodes, "bert", inputs, outputs, graph.constants)
    onnx.save(
        helper.make_model(whole, opset_imports=[helper.make_opsetid("", 20)], ir_version=9),
        folder / "model.onnx",
    )


def model_in(folder):
    fetched = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    for file in fetched.glob("*.json"):
        shutil.copy(file, folder)
    convert(Graph(fetched), folder)
    return str(folder)
