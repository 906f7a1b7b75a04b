"""Native code skips the inactive units of sparse inputs, and gives what the dense way gives."""

import numpy as np
import pytest
import torch
from support.networks import close, integrator, layer, normal

import ranvier as rv
from ranvier import analog, rules
from ranvier.backends import optimize
from ranvier.ir import Op
from ranvier.training import plan

WIDTH, DENSE = 67, rv.ExecutionMode.Python
UNITS = [3, 66, 3, 0, 41, 3, 17, 66, 20, 5, 41]
X, T = np.eye(WIDTH)[UNITS], normal(0, len(UNITS), 3)
UNEVEN = X * np.array([1, -2.5, 0, 1, 0.3, 0, 1, 1, 4, 1, 0])[:, None]
FEW = UNEVEN + 0.5 * np.roll(X, 1, 1) - np.roll(UNEVEN, 9, 1)
START = [normal(1, WIDTH, 5), normal(2, 5, 3)]


def network(first=None, hidden=None, start=START, **options):
    links = [rv.MappingProjection(matrix=matrix, bias=True) for matrix in start]
    nodes = [first or layer(WIDTH), hidden or layer(start[0].shape[1], rv.Tanh), layer(3)]
    pathway = [nodes[0], links[0], nodes[1], links[1], nodes[2]]
    return rv.AutodiffComposition(pathway, **{"learning_rate": 0.05, **options})


def state(net):
    weights = [np.array(link.parameters.matrix.get(net)) for link in net.projections]
    values = [np.array(node.parameters.value.get(net)) for node in net.nodes]
    return [*weights, *values, np.array(net.results)]


@pytest.fixture
def programs(monkeypatch):
    """The programs that are compiled to native code."""
    found, compile_program = [], plan.compile_program

    def noting(program, mode, *args):
        found.extend([optimize(program)] * (mode is rv.ExecutionMode.LLVMRun))
        return compile_program(program, mode, *args)

    monkeypatch.setattr(plan, "compile_program", noting)
    return found


def follows_width(program):
    """Whether anything is computed for every input unit. Reading one pattern is only a view."""
    free = {Op.INPUT, Op.RESULT, Op.RESHAPE, Op.SCATTER_ADD}
    return any(
        node.op not in free and not (node.op is Op.GATHER and node.args[1].size == 1)
        for node in program.all_nodes()
        if WIDTH in node.shape
    )


def agree(action, **options):
    nets = [
        network(**{k: v() if k in ("first", "hidden") else v for k, v in options.items()})
        for _ in "ab"
    ]
    for net, mode in zip(nets, (None, DENSE), strict=True):
        action(net, execution_mode=mode)
    close(*map(state, nets))


@pytest.mark.parametrize("batch", [1, 4, 11])
@pytest.mark.parametrize("x", [X, UNEVEN, FEW], ids=["one-hot", "uneven", "a few"])
def test_sgd_costs_rows_and_gives_the_weights_of_torch(x, batch, programs):
    net = network()
    net.learn(x, T, epochs=3, minibatch_size=batch)
    assert programs
    assert not any(map(follows_width, programs))
    weights = [torch.tensor(w, requires_grad=True) for w in (*START, np.zeros(5), np.zeros(3))]
    (w, v, b, c), optimizer = weights, torch.optim.SGD(weights, 0.05)
    for rows, targets in [*zip(*(torch.tensor(a).split(batch) for a in (x, T)), strict=True)] * 3:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(torch.tanh(rows @ w + b) @ v + c, targets).backward()
        optimizer.step()
    close(state(net)[:3], [w.detach().numpy(), v.detach().numpy(), x[-1:]])


CALLS = {
    "clipped": {"max_grad_norm": 0.1},
    "clipped in minibatches": {"max_grad_norm": 0.1, "minibatch_size": 6},
    "scheduled and shuffled": {"schedule": "cosine", "randomize_minibatches": True},
    "masked": {"target_mask": np.arange(len(X)) % 3 > 0},
    "validated": {"validation": (UNEVEN[::-1], T), "patience": 5},
}


@pytest.mark.parametrize("name", CALLS)
def test_options_of_a_call_keep_the_cost_and_the_answer(name, programs):
    agree(lambda net, **mode: net.learn(UNEVEN, T, epochs=3, **CALLS[name], **mode), seed=1)
    assert not any(map(follows_width, programs))


NETWORKS = {
    "weight decay": {"weight_decay": 0.1},
    "momentum": {"optimizer_type": rules.sgd(momentum=0.9)},
    "adam": {"optimizer_type": "adam"},
    "an input function": {"first": lambda: layer(WIDTH, rv.Logistic)},
    "an integrating input": {"first": lambda: integrator(WIDTH)},
    "an integrating layer": {"hidden": lambda: integrator(5, rv.Tanh)},
    "one hidden unit": {"start": [normal(1, WIDTH, 1), normal(2, 1, 3)]},
}


@pytest.mark.parametrize("batch", [1, 11])
@pytest.mark.parametrize("name", NETWORKS)
def test_other_networks_and_rules_get_the_dense_answer(name, batch):
    agree(lambda net, **m: net.learn(FEW, T, epochs=2, minibatch_size=batch, **m), **NETWORKS[name])


def test_sequences_side_by_side_get_the_dense_answer():
    options = {"sequence_starts": np.arange(len(X)) % 4 == 0, "sequences_per_minibatch": 2}
    agree(lambda net, **m: net.learn(FEW, T, **options, **m), **NETWORKS["an integrating layer"])


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("rule", [rules.hebbian(), rules.oja()], ids=repr)
def test_local_rules_get_the_dense_answer(rule, batch):
    def learn(net, **mode):
        net.projections[0].learning_rule = rule
        net.learn(FEW, T, epochs=2, minibatch_size=batch, **mode)

    agree(learn)


@pytest.mark.parametrize("batch", [1, 4])
def test_a_crossbar_gets_the_same_noise_and_pulses(batch):
    def trained(mode):
        chip = analog.Crossbar(device=analog.ConstantStepDevice())
        link = rv.MappingProjection(matrix=0.2 * START[0][:, :3], crossbar=chip, name="link")
        pathway = [layer(WIDTH, name="x"), link, layer(3, name="y")]
        net = rv.AutodiffComposition(pathway, learning_rate=0.1, seed=0)
        net.learn(UNEVEN, T, minibatch_size=batch, execution_mode=mode)
        return state(net)

    close(trained(None), trained(DENSE))


def test_outputs_that_are_computed_again_when_read_are_the_same():
    first, second = network(), network()
    first.learn(FEW, T, epochs=6000, minibatch_size=4)
    for _ in range(3):
        second.learn(FEW, T, epochs=2000, minibatch_size=4)
        np.array(second.results)
    close(state(first), state(second), 0)


def test_each_input_node_is_judged_by_itself(programs):
    def trained(mode):
        nodes, last = [layer(WIDTH), layer(40), layer(WIDTH), layer(WIDTH)], layer(3)
        net = rv.AutodiffComposition([[x, normal(3, x.input_port.width, 3), last] for x in nodes])
        inputs = dict(zip(nodes, [X, normal(4, len(X), 40), FEW], strict=False))
        net.learn(inputs, T, epochs=2, learning_rate=0.01, execution_mode=mode)
        return state(net)

    close(trained(None), trained(DENSE))
    assert not any(map(follows_width, programs))


def test_runs_scores_and_sweeps_cost_rows(programs):
    net, wanted = network(), np.tanh(FEW @ START[0]) @ START[1]
    close(net.predict(FEW)[:, 0], wanted)
    close(net.score(FEW, T)["loss"], np.mean((wanted - T) ** 2))
    rates = np.linspace(0.01, 0.1, 16)
    swept = [
        net.sweep(FEW, T, learning_rate=rates, epochs=2, execution_mode=m) for m in (None, DENSE)
    ]
    close(*(each.losses for each in swept))
    net.run(FEW)
    close(np.array(net.results)[:, 0], wanted)
    assert not any(map(follows_width, programs))


def test_data_may_change_in_place_between_calls():
    def calls(net, **mode):
        x = X.copy()
        for row in (X[0], X[1], FEW[1], normal(5, WIDTH), X[4]):
            x[5] = row
            net.learn(x, T, **mode)

    agree(calls)


def test_many_checks_in_one_loop_see_their_own_data():
    nets = network(), network()
    for net, mode in zip(nets, (None, DENSE), strict=True):
        net.learn(X, T, steps=260, check_every=1, validation=(FEW, T), execution_mode=mode)
    close(*(net.curves["validation_loss"] for net in nets))


def test_training_diverges_at_the_same_step():
    def failed(mode):
        net = network(hidden=layer(5), learning_rate=30.0)
        with pytest.raises(rv.DivergenceError) as caught:
            net.learn(X, T, epochs=50, execution_mode=mode)
        return str(caught.value).split(" of training")[0]

    assert failed(None) == failed(DENSE)


def test_an_inactive_unit_still_meets_a_weight_that_is_not_finite():
    net = network()
    net.run(X)
    spoiled = START[0].copy()
    spoiled[30] = np.inf
    net.state_in().values[net.projections[0].slot] = spoiled
    assert np.isnan(net.run(X)).all()
