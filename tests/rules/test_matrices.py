"""Rules over matrices agree with torch's algebra, and with themselves in every mode and driver."""

import copy
import io
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from support import optimizers
from support.formulas import newton_schulz, program_of, signals, through_ir
from support.gpt import Conv1D
from support.optimizers import composition, descend, layers, learn, moved, weights, weights_of

import ranvier as rv
from ranvier import rules, search
from ranvier.backends import compile_program
from ranvier.errors import SettingError, TraceError
from ranvier.memory import TooLargeError

ROWS, COLUMNS = ("rows", "rows"), ("columns", "columns")


def shampoo(param, grad, step, noise, progress, left, right, root, learning_rate=0.05):
    left, right = left + grad @ grad.T, 0.9 * right + grad.T @ grad
    root = rules.inverse_root(left, root, step % 3 == 0, degree=4)
    direction = root @ grad @ rules.inverse_root(right, degree=4) + 0.1 * (1 - progress) * noise
    return {"param": param - learning_rate * direction, "left": left, "right": right, "root": root}


SHAMPOO = rules.Rule(shampoo, {"left": ROWS, "right": COLUMNS, "root": ROWS})
SOAP = rules.soap(0.02, precondition_frequency=2)
RULES = {"muon": rules.muon(0.02), "soap": SOAP, "shampoo": SHAMPOO}


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="older torch has no Muon")
@pytest.mark.parametrize("shape", [(8, 3), (3, 8), (1, 5)])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"nesterov": False, "momentum": 0.5, "weight_decay": 0, "adjust_lr_fn": "match_rms_adamw"},
        {"momentum": 0, "ns_steps": 3, "ns_coefficients": (1.5, -0.5, 0), "eps": 30.0},
    ],
)
def test_muon_is_torchs_but_for_its_bfloat16(shape, settings):
    gradients = normal(6, *shape)
    found = moved(rules.muon(0.1, **settings).optimizer, gradients, gradients[0] / 10)
    wanted = moved(partial(torch.optim.Muon, lr=0.1, **settings), gradients, gradients[0] / 10)
    assert (found - wanted).norm() < 0.03 * (wanted - gradients[0] / 10).norm()


def test_muons_factor_follows_senders_and_receivers():
    step, gradient = partial(moved, rules.muon(1.0).optimizer), normal(8, 2)
    torch.testing.assert_close(step([gradient]), 2 * step([gradient.T]).T)
    kernel = normal(6, 1, 5, 5)
    wanted = newton_schulz(kernel.reshape(6, 25).numpy())
    np.testing.assert_allclose(step([kernel]).reshape(6, 25), -wanted, atol=1e-12)


def soap_by_lapack(gradients, start, rate, period):
    """Algorithm 3 of the paper, which sorts each basis and the second moment with it."""
    first, *later = gradients
    statistics = [0.05 * first @ first.T, 0.05 * first.T @ first]
    bases = [torch.linalg.eigh(statistic)[1].flip(1) for statistic in statistics]
    weight, m, v = start, 0, 0
    for step, g in enumerate(later, 1):
        left, right = bases
        m, v = 0.95 * m + 0.05 * g, 0.95 * v + 0.05 * (left.T @ g @ right) ** 2
        direction = left @ (left.T @ m @ right / (v.sqrt() + 1e-8)) @ right.T
        weight = (weight - rate / (1 - 0.95**step) ** 0.5 * direction) * (1 - rate * 0.01)
        for axis, square in enumerate((g @ g.T, g.T @ g)):
            statistic = statistics[axis] = statistics[axis].lerp(square, 0.05)
            if step % period == 0:
                order = (bases[axis].T @ statistic @ bases[axis]).diag().argsort(descending=True)
                bases[axis] = torch.linalg.qr(statistic @ bases[axis][:, order])[0]
                v = v.index_select(axis, order)
    return weight


def test_soap_is_the_papers_algorithm():
    gradients = normal(30, 5, 5)
    u, _, vt = torch.linalg.svd(gradients[0])
    gradients[0] = u * 0.6 ** torch.arange(5) @ vt  # So that the first basis is well defined.
    found = moved(rules.soap(0.1, precondition_frequency=4).optimizer, gradients, gradients[1])
    torch.testing.assert_close(
        found, soap_by_lapack(gradients, gradients[1], 0.1, 4), atol=1e-4, rtol=0
    )


def test_soap_gives_a_vector_adam_after_a_step_of_waiting():
    gradients = normal(14, 5)
    adam = partial(torch.optim.Adam, lr=3e-3, betas=(0.95, 0.95), eps=0)
    found = moved(rules.soap(weight_decay=0, eps=1e-20).optimizer, gradients)
    torch.testing.assert_close(found, moved(adam, gradients[1:]), atol=1e-12, rtol=0)
    turned = moved(rules.soap(weight_decay=0, precondition_1d=True).optimizer, gradients)
    assert (turned - found).abs().max() > 1e-3


def test_roots_and_bases_are_those_of_lapack(mode):
    def algebra(param, a, b, c):
        roots = {"a": rules.inverse_root(a), "b": rules.inverse_root(a, degree=4)}
        return {"param": param * np.trace(a), **roots, "c": rules.eigenbasis(a)}

    rule = rules.Rule(algebra, dict.fromkeys("abc", ROWS))
    values, vectors = 3.0 ** -np.arange(6), np.linalg.qr(normal(6, 6).numpy())[0]
    known = signals((6, 2), rule.formula.shapes) | {"a": vectors * values @ vectors.T}
    found = through_ir(rule, known, mode)
    for name, degree in (("a", 2), ("b", 4)):
        wanted = vectors * (values + 1e-6 * values.sum()) ** (-1 / degree) @ vectors.T
        np.testing.assert_allclose(found[name], wanted, atol=1e-11)
    np.testing.assert_allclose(abs(vectors.T @ found["c"]).max(0), 1, atol=1e-9)
    np.testing.assert_allclose(found["param"], known["param"] * values.sum())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (12, 7)])
@pytest.mark.parametrize("make", [rules.muon, rules.soap])
def test_gradients_that_lack_rank_or_size_do_no_harm(make, shape, dtype):
    rule, rng = make(0.05, weight_decay=0), np.random.default_rng(0)
    known = signals(shape, rule.formula.shapes) | {"learning_rate": np.array(0.05)}
    update = compile_program(program_of(rule, known), rv.ExecutionMode.LLVMRun, dtype)
    known |= {name: 0 * known[name] for name in rule.state} | {"step": 0.0}
    start = known["param"].astype(dtype)

    def take(steps, gradient):
        for _ in range(steps):
            known.update(grad=gradient(), step=known["step"] + 1)
            outputs = update(*map(np.asarray, known.values()))
            assert all(np.isfinite(output).all() for output in outputs)
            known.update(zip(rule.formula.names, outputs, strict=True))

    take(20, lambda: np.zeros(shape))
    np.testing.assert_array_equal(known["param"], start)
    column, row = np.arange(shape[0])[:, None], rng.normal(size=shape[1])
    for scale in (1, 1e-20):
        take(20, lambda scale=scale: scale * rng.normal() * column * row)
    for basis in (known[name] for name in rule.state if name.endswith("basis")):
        np.testing.assert_allclose(basis.T @ basis, np.eye(len(basis)), atol=1e-5)
    target = known["param"] + rng.normal(size=shape)
    before = np.linalg.norm(known["param"] - target)
    take(150, lambda: known["param"] - target)
    assert np.linalg.norm(known["param"] - target) < before / 3


@pytest.mark.parametrize("name", RULES)
def test_modes_and_the_search_agree(name):
    nets = {mode: composition(RULES[name]) for mode in ("Python", "PyTorch", "LLVMRun")}
    found = [learn(net, 9, execution_mode=rv.ExecutionMode[mode]) for mode, net in nets.items()]
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=1e-9, rtol=0)
    data = optimizers.INPUTS, optimizers.TARGETS
    (score,) = search.evaluate([RULES[name]], optimizers.task())
    assert score == pytest.approx(nets["Python"].score(*data)["loss"], abs=1e-9)


@pytest.mark.parametrize("name", ["muon", "soap"])
def test_a_composition_and_torch_layers_agree(name):
    model, wanted = layers(), learn(composition(RULES[name]), 9)
    descend(model, RULES[name].optimizer(model.parameters()), 9)
    np.testing.assert_allclose(weights_of(model), wanted, atol=1e-9, rtol=0)
    net = composition(RULES[name])
    module = copy.deepcopy(net.to_torch())
    optimizer = RULES[name].optimizer(module.parameters())
    descend(module, optimizer, 9)
    found = np.concatenate([p.detach().numpy().ravel() for p in module.parameters()])
    np.testing.assert_allclose(found, wanted, atol=1e-9, rtol=0)


@pytest.mark.parametrize("name", ["muon", "soap"])
def test_a_convolution_agrees_with_torchs(name):
    layer = torch.nn.Conv2d(2, 3, 2, dtype=torch.float64)
    layer.load_state_dict({"weight": normal(3, 2, 2, 2), "bias": normal(3)})
    start = {"matrix": normal(3, 2, 2, 2).numpy(), "bias": normal(3).numpy()}
    link = rv.ConvolutionProjection(image=(2, 3, 3), filters=3, kernel_size=2, **start)
    ends = [rv.ProcessingMechanism(input_shapes=width) for width in (18, 12)]
    net = rv.AutodiffComposition([ends[0], link, ends[1]], optimizer_type=RULES[name])
    images, optimizer = normal(4, 2, 3, 3), RULES[name].optimizer(layer)
    net.learn(images.numpy(), np.ones((4, 12)), epochs=5, minibatch_size=4)
    for _ in range(5):
        optimizer.zero_grad()
        (layer(images) - 1).square().mean().backward()
        optimizer.step()
    np.testing.assert_allclose(link.matrix.base, layer.weight.detach(), atol=1e-9, rtol=0)


@pytest.mark.parametrize("rule", [SOAP, SHAMPOO], ids=["soap", "shampoo"])
def test_a_member_of_a_sweep_learns_as_it_would_alone(rule):
    options = {"minibatch_size": optimizers.BATCH, "steps": 6, "randomize_minibatches": True}
    data, grid = (
        (optimizers.INPUTS, optimizers.TARGETS),
        {"seeds": [0, 1], "learning_rate": [0.01, 0.03]},
    )
    runs = composition(rule).sweep(*data, **grid, **options)
    alone = learn(composition(rule, seed=1), 6, learning_rate=0.03, randomize_minibatches=True)
    np.testing.assert_allclose(weights(runs[3]), alone, atol=1e-9, rtol=0)


@pytest.mark.parametrize("name", RULES)
def test_training_goes_on_from_a_checkpoint_or_a_pickle(name, tmp_path):
    net, options = composition(RULES[name]), {"schedule": "linear", "schedule_steps": 6}
    learn(net, 3, **options)
    net.checkpoint(tmp_path / "net.checkpoint")
    copies = [rv.restore(tmp_path / "net.checkpoint"), pickle.loads(pickle.dumps(net))]
    wanted = learn(composition(RULES[name]), 6, **options)
    for other in copies:
        np.testing.assert_array_equal(learn(other, 3, **options), wanted)


def test_soap_goes_on_from_a_state_dict():
    whole, model, file = layers(), layers(), io.BytesIO()
    descend(whole, SOAP.optimizer(whole), 6)
    descend(model, first := SOAP.optimizer(model), 3)
    torch.save(first.state_dict(), file)
    second = SOAP.optimizer(model)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    descend(model, second, 3)
    np.testing.assert_array_equal(weights_of(model), weights_of(whole))


def test_noise_is_standard_and_new_for_each_tensor_step_and_seed():
    rule = rules.Rule(lambda noise, grad: {"param": noise + 0 * grad})
    nets = [composition(rule, seed=seed) for seed in (0, 1)]
    draws = np.array([[learn(net, 1) for _ in range(10)] for net in nets])
    assert len(np.unique(draws)) == draws.size
    assert abs(draws.mean()) < 0.15
    assert abs(draws.std() - 1) < 0.1
    np.testing.assert_array_equal(learn(composition(rule), 10), draws[0, -1])
    assert 0.9 < moved(rule.optimizer, [torch.zeros(50, 50)]).std() < 1.1


def test_a_matrix_rule_prints_and_draws_each_function_as_one_term():
    assert "root' = inverse_root(left', root, " in str(SHAMPOO)
    assert "root' @ grad @ inverse_root(right', degree=4)" in str(SHAMPOO)
    assert "left' = left + grad @ grad.T" in str(SHAMPOO)
    assert rules.muon(ns_steps=3).draw().source.count("orthogonalize") == 1


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda grad: grad @ grad, r"\(rows, columns\) @ \(rows, columns\) is no matrix product"),
        (lambda grad: grad + grad.T, "cannot be combined element by element"),
        (lambda grad: grad @ grad.T, r"the new param must be of \(rows, columns\)"),
        (lambda grad: rules.eigenbasis(grad), "takes a square"),
        (lambda grad: rules.eigenbasis(grad @ grad.T, grad) @ grad, "previous of eigenbasis"),
        (lambda grad: rules.inverse_root(grad @ grad.T, 0, grad > 0) @ grad, "one number"),
        (lambda grad: rules.inverse_root(grad @ grad.T, degree=3) @ grad, "2 or 4"),
        (lambda grad: rules.orthogonalize(grad.sum(0, keepdims=True)), "takes a matrix"),
        (lambda grad: rules.orthogonalize(np.eye(2)), "within a Rule"),
    ],
)
def test_what_does_not_fit_is_refused_while_tracing(function, words):
    with pytest.raises(TraceError, match=words):
        rules.Rule(lambda grad: {"param": function(grad)})


def test_state_has_one_of_three_shapes():
    with pytest.raises(SettingError, match="the shape of 'm'"):
        rules.Rule(lambda param, m: {"param": param, "m": m}, {"m": ("rows", "rose")})


def test_squares_that_cannot_fit_are_refused_with_advice():
    width = 1_000_000
    ends = [rv.ProcessingMechanism(input_shapes=n) for n in (width, 1)]
    with pytest.raises(TooLargeError, match="keeps no squares"):
        rv.AutodiffComposition(ends, optimizer_type="soap").learn(np.ones((1, width)), [[1]])
    with pytest.raises(TooLargeError, match="keeps no squares"):
        SOAP.optimizer(torch.nn.Embedding(width, 1))


def test_the_linear_layer_of_gpt_2_learns_as_torchs_does():
    torch.manual_seed(0)
    linear, x = torch.nn.Linear(2, 8).double(), torch.randn(4, 2).double()
    stored = Conv1D(linear)
    for layer in (linear, stored):
        layer(x).square().sum().backward()
        rules.muon(0.1).optimizer(layer).step()
    torch.testing.assert_close(stored.weight.T, linear.weight)
