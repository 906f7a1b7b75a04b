"""Training data, learning pathways and nested learning."""

import itertools

import numpy as np

from support.scripts.parts import layer, link, normal, results


def chain(lib, widths=(2, 3, 2), seed=1, **options):
    nodes = [layer(lib, w, lib.Logistic if i else None) for i, w in enumerate(widths)]
    links = [link(lib, seed + i, *shape) for i, shape in enumerate(itertools.pairwise(widths))]
    return (
        lib.AutodiffComposition(
            [x for pair in zip(nodes, links, strict=False) for x in pair] + [nodes[-1]], **options
        ),
        nodes,
        links,
    )


def weights(net, links):
    return [np.array(projection.parameters.matrix.get(net)) for projection in links]


def settled_weights(net, links, a):
    net.run({x: [1, 1] for x in a})
    return weights(net, links)


def script_learn_results_one(lib):
    net, (a, _b, c), _links = chain(lib, learning_rate=0.5)
    net.learn({a: normal(1, 3, 2)}, targets={c: normal(2, 3, 2)}, epochs=2)
    return {"last_epoch": net.learning_results, "results": net.results}


def script_learn_one_target(lib):
    net, (a, _b, c), links = chain(lib, learning_rate=0.5)
    net.learn({a: normal(1, 3, 2)}, targets={c: [1, 0]})
    return weights(net, links)


def script_learn_training_set(lib):
    net, (a, _b, c), links = chain(lib, learning_rate=0.5)
    net.learn(
        {a: normal(1, 3, 2)},
        targets={c: normal(2, 3, 2)},
        minibatch_size=lib.TRAINING_SET,
        epochs=2,
    )
    return weights(net, links)


def script_learn_generator_epochs(lib):
    net, (a, _b, c), links = chain(lib, learning_rate=0.5)

    def trials():
        for x, y in zip(normal(1, 3, 2), normal(2, 3, 2), strict=False):
            yield {"inputs": {a: [x]}, "targets": {c: [y]}}

    net.learn(trials, epochs=2)
    return [len(net.results), weights(net, links)]


def script_run_with_target_node(lib):
    a, c = layer(lib), layer(lib)
    net = lib.Composition()
    pathway = net.add_backpropagation_learning_pathway([a, link(lib, 1, 2, 2), c])
    net.run({a: normal(1, 2, 2), pathway.target: normal(2, 2, 2)})
    return net.results


def script_rate_changed(lib):
    net, (a, _b, c), links = chain(lib, learning_rate=0.5)
    d = {"inputs": {a: normal(1, 1, 2)}, "targets": {c: normal(2, 1, 2)}}
    net.learn(**d)
    net.learning_rate = 0.1
    net.learn(**d)
    return weights(net, links)


def script_backpropagation_converging(lib):
    a, b, h, c = layer(lib), layer(lib), layer(lib, 3, lib.Logistic), layer(lib, 2, lib.Logistic)
    links = [link(lib, 1, 2, 3), link(lib, 2, 2, 3), link(lib, 3, 3, 2)]
    net = lib.Composition(learning_rate=0.5)
    net.add_backpropagation_learning_pathway([a, links[0], h, links[2], c])
    net.add_backpropagation_learning_pathway([b, links[1], h])
    net.learn({a: normal(1, 3, 2), b: normal(2, 3, 2)}, targets={c: normal(3, 3, 2)})
    return {"weights": settled_weights(net, links, [a, b]), "results": results(net)}


def script_backpropagation_then_processing(lib):
    a, h, c = layer(lib), layer(lib, 2, lib.Logistic), layer(lib, 2, lib.Logistic)
    links = [link(lib, 1, 2, 2), link(lib, 2, 2, 2)]
    net = lib.Composition(learning_rate=0.5)
    pathway = net.add_backpropagation_learning_pathway([a, links[0], h])
    net.add_linear_processing_pathway([h, links[1], c])
    net.learn({a: normal(1, 3, 2), pathway.target: normal(3, 3, 2)})
    return {"weights": settled_weights(net, links, [a]), "results": results(net)}


def script_pathway_learning_tuple(lib):
    a, b = layer(lib), layer(lib)
    projection = link(lib, 1, 2, 2)
    net = lib.Composition(pathways=([a, projection, b], lib.BackPropagation), learning_rate=0.1)
    net.learn({a: normal(1, 3, 2)}, targets={b: normal(2, 3, 2)})
    net.run({a: [1, 1]})
    return projection.parameters.matrix.get(net)


def script_learn_teacher(lib):
    a, s, t = layer(lib), layer(lib), layer(lib, 2, lib.Tanh)
    links = [link(lib, 1, 2, 2), link(lib, 2, 2, 2, learnable=False)]
    net = lib.AutodiffComposition(
        [[a, links[0], s], [a, links[1], t]], targets=[(s, t)], learning_rate=0.3
    )
    net.learn({a: normal(1, 3, 2)})
    return {"weights": weights(net, links), "results": results(net)}


def script_learn_default_matrix(lib):
    a, b, c = layer(lib), layer(lib, 2, lib.Tanh), layer(lib, 3)
    net = lib.AutodiffComposition([a, b, c], learning_rate=0.3)
    net.learn({a: normal(1, 3, 2)}, targets={c: normal(1, 3, 3)})
    return weights(net, [b.path_afferents[0], c.path_afferents[0]])


def script_learn_identity_keyword(lib):
    a, b, c = layer(lib), layer(lib, 2, lib.Tanh), layer(lib, 3)
    net = lib.AutodiffComposition(
        [a, lib.MappingProjection(matrix=lib.IDENTITY_MATRIX), b, c], learning_rate=0.3
    )
    net.learn({a: normal(1, 3, 2)}, targets={c: normal(1, 3, 3)})
    return weights(net, [b.path_afferents[0], c.path_afferents[0]])


def script_learn_nested_last(lib):
    inner, (_b, c), links = chain(lib, (2, 3))
    a = layer(lib)
    net = lib.AutodiffComposition([a, inner], learning_rate=0.3)
    net.learn({a: normal(1, 3, 2)}, targets={c: normal(1, 3, 3)})
    return {"weights": weights(net, links), "results": results(net)}


def script_learn_nested_disabled(lib):
    inner, (_b, _c), links = chain(lib, (2, 3), enable_learning=False)
    a, d = layer(lib), layer(lib, 3)
    net = lib.AutodiffComposition([a, inner, d], learning_rate=0.3)
    net.learn({a: normal(1, 3, 2)}, targets={d: normal(1, 3, 3)})
    return {"weights": weights(net, links), "results": results(net)}


def script_learn_two_ports(lib):
    a, c = layer(lib), layer(lib, [2, 2], lib.Logistic)
    links = [link(lib, i, 2, 2, sender=a, receiver=c.input_ports[i]) for i in (0, 1)]
    net = lib.AutodiffComposition(learning_rate=0.5)
    net.add_nodes([a, c])
    net.add_projections(links)
    net.learn(
        {a: normal(1, 3, 2)},
        targets={c.output_ports[0]: normal(2, 3, 2), c.output_ports[1]: normal(3, 3, 2)},
    )
    return {"weights": weights(net, links), "losses": net.torch_losses}


def script_learn_context_after_default(lib):
    net, (a, _b, c), _links = chain(lib, learning_rate=0.5)
    d = {"inputs": {a: normal(1, 3, 2)}, "targets": {c: normal(2, 3, 2)}}
    net.learn(**d)
    return net.run({a: [1, 1]}, context="fresh")


def script_num_trials(lib):
    found = []
    for num_trials, epochs in ((2, 1), (2, 2), (5, 1), (5, 2)):
        net, (a, _, c), links = chain(lib, learning_rate=0.5)
        net.learn(
            {a: normal(1, 3, 2)}, targets={c: normal(2, 3, 2)}, num_trials=num_trials, epochs=epochs
        )
        found.append([len(net.results), weights(net, links)])
    return found


def nested_step(lib, own=None, inner=None, outer=None, call=None):
    """One step of a nested projection. A rate in a list goes into a dict, under that projection."""
    a, b, c, d = layer(lib), layer(lib, 2, lib.Tanh), layer(lib, 2, lib.Tanh), layer(lib)
    into, out_of = (
        link(lib, 1, 2, 2, sender=a, receiver=b),
        link(lib, 3, 2, 2, sender=c, receiver=d),
    )
    within = link(lib, 2, 2, 2, sender=b, receiver=c, learning_rate=own)

    def given(rate):
        if isinstance(rate, list):
            return {"learning_rate": {within: rate[0]}}
        return {} if rate is None else {"learning_rate": rate}

    nested = lib.AutodiffComposition([b, within, c], **given(inner))
    net = lib.AutodiffComposition([a, into, nested, out_of, d], **given(outer))
    net.learn({a: [[1, 2]]}, targets={d: [[1, 0]]}, **given(call))
    return weights(net, [within])


def script_general_rates(lib):
    cases = [
        {},
        {"outer": 0.2},
        {"inner": 0.3, "outer": 0.2},
        {"inner": 0.3, "call": 0.4},
        {"own": 0.5, "call": 0.4},
    ]
    return {str(case): nested_step(lib, **case) for case in cases}


def script_rates_in_dicts(lib):
    cases = [
        {"outer": [0.6], "call": 0.4},
        {"own": 0.5, "outer": [0.6]},
        {"inner": [0.7], "outer": [0.6]},
        {"inner": 0.3, "outer": [0.6]},
        {"own": 0.5, "call": [0.8]},
        {"own": 0.5, "outer": 0.2, "call": [None]},
    ]
    return {str(case): nested_step(lib, **case) for case in cases}


def script_rates_of_true_and_false(lib):
    cases = [
        {"inner": False, "call": 0.4},
        {"outer": False, "inner": 0.3},
        {"own": False, "call": [0.8]},
        {"own": 0.5, "call": [False]},
        {"own": True, "inner": False, "outer": 0.2},
    ]
    return {str(case): nested_step(lib, **case) for case in cases}
