"""A composition as a module: it must compute and learn what the composition does."""

import copy
import functools
import io
import pickle

import numpy as np
import pytest
import torch
from support import bridged
from support.bridged import chain, layer, link, table
from torch import nn
from torch.nn.functional import mse_loss

import ranvier as rv

PYTHON = {"execution_mode": rv.ExecutionMode.Python}

# Older releases of torch are strict unless told otherwise.
export = functools.partial(torch.export.export, strict=False)

# torch.compile instantiates an autograd.Function itself, and warns about that.
pytestmark = pytest.mark.filterwarnings("ignore:.*should not be instantiated")


def tensors(ports, trials, seed=0):
    return tuple(map(torch.tensor, table(ports, trials, seed).values()))


def joined(outputs):
    return torch.cat(outputs, -1) if isinstance(outputs, tuple) else outputs


def results(net, inputs):
    net.run(inputs, **PYTHON)
    trials = net.results[-len(next(iter(inputs.values()))) :]
    return torch.tensor(np.array([np.concatenate(list(trial)) for trial in trials]))


@pytest.mark.parametrize("make", bridged.ALL)
def test_the_module_goes_on_as_the_composition_would(make):
    net = make()
    net.run(table(net.input_ports, 2, seed=9), **PYTHON)
    module = net.to_torch().eval()
    for size in (5, 1, 3):
        inputs = table(net.input_ports, size, seed=size)
        torch.testing.assert_close(joined(module(inputs)), results(net, inputs))
    module.reset()
    for mechanism in module.nodes_map:
        mechanism.reset()
    torch.testing.assert_close(joined(module(inputs)), results(net, inputs))


@pytest.mark.parametrize("make", bridged.FIXED)
def test_torch_optim_learns_what_the_composition_learns(make):
    net = make()
    module = net.to_torch()
    inputs, targets = table(net.input_ports, 8), table(net.output_ports, 8, seed=1)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
    for rows in (slice(0, 3), slice(3, 6), slice(6, 8)):
        outputs = module(*(x[rows] for x in inputs.values()))
        pairs = zip(outputs if len(targets) > 1 else [outputs], targets.values(), strict=True)
        optimizer.zero_grad()
        sum(mse_loss(y, torch.tensor(t[rows])) for y, t in pairs).backward()
        optimizer.step()
    net.learn(inputs, targets, minibatch_size=3, **PYTHON)
    for projection, wrapper in module.projections_map.items():
        np.testing.assert_allclose(wrapper.matrix.detach(), projection.matrix.base, atol=1e-12)


def test_the_module_is_a_plain_formula_of_parameters_named_after_projections():
    module = bridged.plain().to_torch()
    assert list(module.state_dict()) == ["first", "second"]
    x = torch.randn(2, 5, 3, dtype=torch.float64)
    torch.testing.assert_close(module(x), ((x @ module.first).tanh() @ module.second).sigmoid())
    torch.testing.assert_close(module(x[0, 0]), module(x)[0, 0])
    assert module(x[0, :0]).shape == (0, 2)


def test_autograd_passes_through_a_trial_of_open_length():
    module = bridged.settling().to_torch()

    def outputs(x):
        module.reset()
        return module(x)

    assert torch.autograd.gradcheck(
        outputs, torch.tensor([[0.3, -0.2, 0.1]]).double().requires_grad_()
    )


def test_a_trial_that_never_ends_is_an_error_and_changes_no_state():
    net = bridged.settling()
    net.nodes["total"].noise, net.scheduler.max_passes = -5.0, 20
    module = net.to_torch()
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(rv.CompositionError, match="limit of 20 passes"):
        module(torch.zeros(2, 3))
    torch.testing.assert_close(module.state_dict(), before)


@pytest.mark.parametrize("make", [bridged.integrating, bridged.transformed])
def test_compiling_gives_one_graph_with_the_same_values_and_gradients(make):
    torch.compiler.reset()
    net = make()
    eager, module = net.to_torch(), net.to_torch()
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
    for seed in range(2):
        inputs = tensors(net.input_ports, 2, seed)
        found, wanted = joined(compiled(*inputs)), joined(eager(*inputs))
        torch.testing.assert_close(found, wanted)
        (found.square().sum() + wanted.square().sum()).backward()
    for ours, theirs in zip(module.parameters(), eager.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)
    net.copy_weights_from_torch(compiled)


# torch 2.6 warns about its own way of keeping constants.
@pytest.mark.filterwarnings("ignore:.*get_attr Node", "ignore:Node .* does not reference")
@pytest.mark.parametrize("make", [bridged.ragged, bridged.noisy])
def test_an_exported_program_takes_any_batch_size_and_can_be_saved(make):
    net = make()
    shapes = {"inputs": tuple({0: torch.export.Dim("batch")} for _ in net.input_ports)}
    program = export(net.to_torch(), tensors(net.input_ports, 3), dynamic_shapes=shapes)
    torch.export.save(program, file := io.BytesIO())
    exported, module = torch.export.load(file).module(), net.to_torch()
    for size in (7, 2):
        inputs = tensors(net.input_ports, size)
        torch.testing.assert_close(exported(*inputs), module(*inputs))


def test_an_exported_program_keeps_its_state():
    net = bridged.recurrent()
    inputs = tensors(net.input_ports, 3)
    exported, module = export(net.to_torch(), inputs).module(), net.to_torch()
    for _ in range(2):
        torch.testing.assert_close(exported(*inputs), module(*inputs))


def test_torch_func_gives_a_gradient_for_each_sample():
    module, x = bridged.transformed().to_torch(), torch.randn(4, 3, dtype=torch.float64)
    weights = dict(module.named_parameters())

    def loss(weights, sample):
        return torch.func.functional_call(module, weights, (sample,)).square().sum()

    found = torch.vmap(torch.func.grad(loss), (None, 0))(weights, x)
    for row, sample in enumerate(x):
        wanted = torch.autograd.grad(loss(weights, sample), list(weights.values()))
        torch.testing.assert_close([part[row] for part in found.values()], list(wanted))


def test_an_ensemble_of_modules_with_state_runs_under_vmap():
    modules = [bridged.integrating().to_torch() for _ in range(3)]
    for module in modules:
        nn.init.normal_(next(module.parameters()))
    x, stacked = torch.randn(4, 3), torch.func.stack_module_state(modules)
    found = torch.vmap(lambda state: torch.func.functional_call(modules[0], state, (x,)))(stacked)
    torch.testing.assert_close(found, torch.stack([module(x) for module in modules]))


@pytest.mark.parametrize("make", [bridged.noisy, bridged.recurrent, bridged.transformed])
def test_copies_pickles_and_state_dicts_go_on_alike_and_apart(make):
    net = make()
    module, inputs = net.to_torch(), tensors(net.input_ports, 3)
    module(*inputs)
    loaded = net.to_torch()
    loaded.load_state_dict(module.state_dict())
    twins = [copy.deepcopy(module), pickle.loads(pickle.dumps(module)), loaded]
    wanted = module(*inputs)
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    for twin in twins:
        torch.testing.assert_close(twin(*inputs), wanted)
        assert twin.projections_map[net.projections[-1]].matrix is list(twin.parameters())[-1]


def test_to_changes_the_dtype_and_the_device():
    net = bridged.noisy()
    x, wanted = torch.ones(2, 3), net.to_torch()(torch.ones(2, 3))
    torch.testing.assert_close(net.to_torch().to(torch.float32)(x), wanted.float())
    assert net.to_torch().to("meta")(x.to("meta")).device.type == "meta"
    net.dtype = "float32"
    assert net.to_torch()(x.double()).dtype == torch.float32


def test_dropout_follows_train_and_eval():
    module = chain(layer(1), layer(400, function=rv.Dropout(p=0.25))).to_torch()
    first, second = (module(torch.ones(1, 1)) == 0 for _ in range(2))
    assert 70 < first.sum() < 130
    assert not torch.equal(first, second)
    assert module.eval()(torch.ones(1, 1)).all()


def test_fixed_projections_and_excluded_nodes_get_no_gradient():
    nodes = [layer(2) for _ in range(4)] + [layer(2, exclude_from_gradient_calc=rv.AFTER)]
    links = [link(learnable=False), link(learning_rate=False), link(), link()]
    pathway = [item for pair in zip(nodes, links, strict=False) for item in pair]
    module = rv.Composition([*pathway, nodes[-1]]).to_torch()
    assert [p.requires_grad for p in module.parameters()] == [False, False, True, True]
    assert not module(torch.ones(2)).requires_grad


def test_the_maps_reach_every_depth():
    net = bridged.nested()
    module, deepest = net.to_torch(), net.nodes["inner"].nodes["core"]
    order = ["a", "inner/a", "inner/core/a", "inner/core/b", "b"]
    assert module.execution_sets == [{module.nodes_map[path]} for path in order]
    assert module.nodes_map[deepest.nodes["b"]] is module.nodes_map["inner/core/b"]
    wrapper = module.projections_map[deepest.projections[0]]
    assert wrapper.name == f"inner/core/{deepest.projections[0].name}"
    assert wrapper.receiver_wrapper is module.nodes_map["inner/core/b"]
    with pytest.raises(rv.NotFoundError, match="Did you mean 'inner/core/b'"):
        module.nodes_map["inner/core/c"]


def test_any_name_is_safe_as_a_parameter():
    names = [
        "a.b",
        "a_b",
        "forward",
        "training",
        "nodes",
        'say "x"\n',
        "back\\",
        "_routines",
        "é 1",
    ]
    net = chain(*(layer(2, name) for name in [*names, "keys"]))
    for projection, name in zip(net.projections, names, strict=True):
        projection.name = name
    module, inputs = net.to_torch(), table(net.input_ports, 2)
    assert len(module.state_dict()) == len(names)
    exported = export(module, x := tensors(net.input_ports, 2)).module()
    torch.testing.assert_close(exported(*x), results(net, inputs))


def test_inputs_may_be_given_by_node_port_or_name_and_default_when_left_out():
    net = bridged.controlled()
    module, start = net.to_torch(), net.nodes["in"]
    x = np.arange(6.0).reshape(2, 3)
    wanted = results(net, {start: x})
    for key in (start, start.input_port, "in"):
        torch.testing.assert_close(joined(module({key: x})), wanted)
    pair = torch.ones(4, 2), torch.ones(4, 3)
    module = bridged.ragged().to_torch()
    torch.testing.assert_close(module({"in": pair}), module(*pair))


@pytest.mark.parametrize(
    ("make", "inputs", "message"),
    [
        (bridged.plain, [torch.ones(2, 4)], r"in\[InputPort-0\] must be .*\(batch, 3\)"),
        (bridged.plain, ["text"], "must be real numbers"),
        (bridged.plain, [{"hidden": torch.ones(4)}], "'hidden' is not among"),
        (bridged.plain, [{"in": [0] * 3, "in[InputPort-0]": [0] * 3}], "twice"),
        (bridged.ragged, [torch.ones(2, 2)], "got 1 arguments"),
        (bridged.ragged, [{"in": torch.ones(2, 2)}], "2 input ports"),
        (bridged.ragged, [torch.ones(2, 2), torch.ones(3, 3)], "one batch size"),
        (bridged.recurrent, [torch.ones(2, 2, 3)], "has state"),
        (bridged.recurrent, [torch.ones(0, 3)], "one or more trials"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(make, inputs, message):
    with pytest.raises(rv.RanvierError, match=message):
        make().to_torch()(*inputs)


def test_a_hook_sees_a_value_and_can_replace_it():
    net, seen = bridged.plain(), []
    module, x = net.to_torch(), torch.ones(2, 3, dtype=torch.float64)

    def lesion(wrapper, args, value):
        seen.append(value)
        return value * 0

    module.nodes_map[net.nodes["hidden"]].register_forward_hook(lesion)
    assert module(x).eq(0.5).all()
    torch.testing.assert_close(seen, [(x @ module.first).tanh()])


class Normalised(rv.PytorchMechanismWrapper):
    def __init__(self, mechanism):
        super().__init__(mechanism)
        self.norm = nn.LayerNorm(mechanism.widths[0])

    def forward(self, variable, value):
        return self.norm(variable)


class Doubled(rv.PytorchCompositionWrapper):
    def forward(self, x):
        return 2 * super().forward(x)


def test_subclasses_supply_their_own_module_types():
    class Norm(rv.ProcessingMechanism):
        pytorch_mechanism_wrapper_type = Normalised

    class Net(rv.AutodiffComposition):
        pytorch_composition_wrapper_type = Doubled

    module = Net([layer(3), link(name="w"), Norm(input_shapes=4, name="n")]).to_torch()
    x = torch.randn(5, 3, dtype=torch.float64)
    torch.testing.assert_close(module(x), 2 * torch.layer_norm(x.tanh() @ module.w, [4]))
    assert list(module.state_dict()) == ["w", "nodes.n.norm.weight", "nodes.n.norm.bias"]


def test_a_nested_composition_supplies_the_type_for_its_own_mechanisms():
    net = bridged.nested()
    net.nodes["inner"].pytorch_mechanism_wrapper_type = Normalised
    kinds = [type(node) is Normalised for (node,) in net.to_torch().execution_sets]
    assert kinds == [False, True, True, True, False]


def test_wrong_module_types_and_values_are_refused():
    net = bridged.plain()
    module = net.to_torch()
    module.nodes_map["hidden"].register_forward_hook(lambda _, args, value: value[..., :2])
    with pytest.raises(rv.CompositionError, match=r"'hidden' must return .* \[4\]"):
        module(torch.ones(3))
    for attribute in ("pytorch_mechanism_wrapper_type", "pytorch_composition_wrapper_type"):
        setattr(net, attribute, nn.Linear)
        with pytest.raises(rv.SettingError, match=attribute):
            net.to_torch()


def test_the_representation_is_one_module_that_follows_the_composition():
    net = bridged.plain()
    module = net.pytorch_representation
    nn.init.zeros_(module.first)
    net.projections["second"].matrix.base = np.ones((4, 2))
    bridged.plain()
    assert net.pytorch_representation is module is net.parameters.pytorch_representation.get(net)
    assert (module.first.sum(), module.second.sum()) == (0, 8)
    net.learn(table(net.input_ports, 2), table(net.output_ports, 2), **PYTHON)
    np.testing.assert_array_equal(
        net.pytorch_representation.first.detach(), net.projections["first"].matrix.base
    )
    assert copy.deepcopy(net).pytorch_representation is not module
    net.add_linear_processing_pathway([net.nodes["out"], layer(5)])
    assert net.pytorch_representation(torch.ones(3)).shape == (5,)


def test_a_module_holds_the_weights_and_parameters_of_one_context():
    net = bridged.plain()
    inputs = table(net.input_ports, 2)
    net.learn(inputs, table(net.output_ports, 2), context="trained", **PYTHON)
    net.nodes["hidden"].function.parameters.gain.set(3.0, "trained")
    for context in ("trained", net):
        net.run(inputs, context=context, **PYTHON)
        np.testing.assert_allclose(net.to_torch(context)(inputs).detach(), net.results[-2:, 0])
    assert net.to_torch("trained").state_dict()["hidden/gain"] == 3
