"""With copied parameters, the Flax modules give the same outputs and gradients as PyTorch's."""

import functools

import jax
import numpy as np
import pytest

from sslr_jax.models.mlp_gru import Gru
from sslr_jax.models.resnet import ResNet50
from sslr_jax.models.spoter import Spoter

torch = pytest.importorskip("torch")

FRAME_COUNTS = np.array([7, 3, 5])
FRAME_MASK = np.arange(7) < FRAME_COUNTS[:, None]


def convert_dense(weight, bias):
    return {"kernel": weight.T, "bias": bias}


def convert_norm(tensors, name):
    return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}


def convert_transformer(tensors):
    """Converts the parameters of `nn.Transformer`, or their gradients, to those of the Flax encoder and decoder."""

    def convert_linear(name):
        return convert_dense(tensors[f"{name}.weight"], tensors[f"{name}.bias"])

    def get_packed_projection(name):
        return tensors[f"{name}.in_proj_weight"], tensors[f"{name}.in_proj_bias"]

    def convert_mlp(layer, norm_number):
        return {
            "mlp_in": convert_linear(f"{layer}.linear1"),
            # A `Linear` with fewer outputs than inputs stores its kernel as [out, in].
            "mlp_out": convert_dense(tensors[f"{layer}.linear2.weight"].T, tensors[f"{layer}.linear2.bias"]),
            "mlp_norm": convert_norm(tensors, f"{layer}.norm{norm_number}"),
        }

    encoder, decoder = {"norm": convert_norm(tensors, "encoder.norm")}, {"norm": convert_norm(tensors, "decoder.norm")}
    for index in range(2):
        layer = f"encoder.layers.{index}"
        encoder[f"block_{index}"] = convert_mlp(layer, 2) | {
            "qkv": convert_dense(*get_packed_projection(f"{layer}.self_attn")),
            "attention_out": convert_linear(f"{layer}.self_attn.out_proj"),
            "attention_norm": convert_norm(tensors, f"{layer}.norm1"),
        }
        layer = f"decoder.layers.{index}"
        (query, key, value), (query_bias, _, value_bias) = (
            np.split(tensor, 3) for tensor in get_packed_projection(f"{layer}.multihead_attn")
        )
        decoder[f"block_{index}"] = convert_mlp(layer, 3) | {
            "self_value": convert_dense(
                *(np.split(tensor, 3)[2] for tensor in get_packed_projection(f"{layer}.self_attn"))
            ),
            "self_out": convert_linear(f"{layer}.self_attn.out_proj"),
            "self_norm": convert_norm(tensors, f"{layer}.norm1"),
            "query": convert_dense(query, query_bias),
            "key": key.T,
            "value": value.T,
            "value_bias": value_bias[None],
            "attention_out": convert_linear(f"{layer}.multihead_attn.out_proj"),
            "attention_norm": convert_norm(tensors, f"{layer}.norm2"),
        }
    return {"encoder": encoder, "decoder": decoder}


def get_parameters(module):
    return {name: tensor.detach().numpy() for name, tensor in module.named_parameters()}


def get_gradients(module):
    return {name: tensor.grad.numpy() for name, tensor in module.named_parameters()}


def assert_close(actual, expected):
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4, rtol=1e-3), actual, expected)


@pytest.fixture(autouse=True)
def _seed_and_full_precision():
    torch.manual_seed(0)
    with jax.default_matmul_precision("highest"):
        yield


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_spoter_matches_pytorch_transformer():
    reference = torch.nn.Transformer(108, 9, 2, 2, 160, dropout=0.0, batch_first=True)
    for tensor in reference.parameters():  # initial values of 0 and 1 would hide swapped biases or norms
        tensor.data += 0.05 * torch.randn_like(tensor)
    x, query, cotangent = torch.randn(3, 7, 108), torch.rand(1, 108), torch.randn(3, 108)
    padding = torch.tensor(~FRAME_MASK)
    decoded = reference(x, query.expand(3, 1, 108), src_key_padding_mask=padding, memory_key_padding_mask=padding)
    expected = decoded[:, 0]
    (expected * cotangent).sum().backward()

    def project_output(params):
        params = {
            "encoder": params["encoder"] | {"positions": np.zeros((256, 108), np.float32)},
            "decoder": params["decoder"] | {"class_query": query.numpy()},
            "head": convert_dense(np.zeros((2, 108)), np.zeros(2)),
        }
        _, embedding = Spoter(2, depth=2, hidden_width=160).apply({"params": params}, x.numpy(), FRAME_MASK)
        return (embedding * cotangent.numpy()).sum(), embedding

    gradients, embedding = jax.jit(jax.grad(project_output, has_aux=True))(
        convert_transformer(get_parameters(reference))
    )
    assert_close(embedding, expected.detach().numpy())
    assert_close(gradients, convert_transformer(get_gradients(reference)))


def test_gru_matches_pytorch_with_padded_clips():
    def convert_gru(tensors):
        state = {"state_kernel": tensors["weight_hh_l0"].T, "state_bias": tensors["bias_hh_l0"]}
        return {"input": convert_dense(tensors["weight_ih_l0"], tensors["bias_ih_l0"]), **state}

    reference, x, cotangent = torch.nn.GRU(10, 12, batch_first=True), torch.randn(3, 7, 10), torch.randn(3, 12)
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, FRAME_COUNTS, batch_first=True, enforce_sorted=False)
    _, (expected,) = reference(packed)
    (expected * cotangent).sum().backward()

    def project_output(params):
        state = Gru(12).apply({"params": params}, x.numpy(), FRAME_MASK)
        return (state * cotangent.numpy()).sum(), state

    gradients, state = jax.jit(jax.grad(project_output, has_aux=True))(convert_gru(get_parameters(reference)))
    assert_close(state, expected.detach().numpy())
    assert_close(gradients, convert_gru(get_gradients(reference)))


@pytest.mark.slow
def test_resnet50_matches_published_model():
    transformers = pytest.importorskip("transformers")
    from sslr_jax.loading.frame_features import load_resnet_params

    images = torch.randn(2, 3, 224, 224)
    with torch.no_grad():
        expected = transformers.ResNetModel.from_pretrained("microsoft/resnet-50").eval()(images).pooler_output
    features = jax.jit(ResNet50().apply)(
        {"params": load_resnet_params("microsoft/resnet-50")}, images.permute(0, 2, 3, 1).numpy()
    )
    assert expected.std() > 0.05
    assert_close(features, expected.flatten(1).numpy())
