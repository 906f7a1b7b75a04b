"""Long chains cost in proportion to their length, and what passes a limit is refused at once."""

import copy
import functools
import itertools
import pickle
import random
import sys
import tracemalloc

import numpy as np
import pytest

import ranvier as rv
from ranvier.graph.joining import MOST_NESTED

P = rv.ProcessingMechanism
PYTHON = rv.ExecutionMode.Python


def nodes(count):
    return [P() for _ in range(count)]


def by_steps(step, kind=rv.Composition):
    def build(count):
        net = kind()
        for pair in itertools.pairwise(nodes(count)):
            step(net, *pair)
        return net

    return build


def by_node_and_projection(net, sender, receiver):
    net.add_node(sender)
    net.add_node(receiver)
    net.add_projection(rv.MappingProjection(), sender, receiver)


def by_renaming(net, sender, receiver):
    net.add_projection(sender=sender, receiver=receiver)
    receiver.name = f"node {receiver.serial}"
    net.require_node_roles(receiver.name, [])


def listening(count):
    chain = [P()]
    while len(chain) < count:
        chain.append(P(input_ports=[chain[-1]]))
    return chain


def by_ports_in_any_order(count):
    chain = listening(count)
    random.Random(0).shuffle(chain)
    return rv.Composition(nodes=chain)


def by_aux_components(count):
    chain = nodes(count)
    for sender, receiver in itertools.pairwise(chain):
        sender.aux_components = [rv.MappingProjection(sender, receiver)]
    return rv.Composition(nodes=chain[0])


def within_another(count):
    inner = rv.Composition()
    outer = rv.Composition(nodes=[*nodes(count), inner])
    inner.add_linear_processing_pathway(nodes(count))
    return outer


def emptied(count):
    net = rv.Composition(chain := nodes(count))
    net.remove_nodes(chain[1:])
    return net


ROUTES = {
    "one pathway": lambda count: rv.AutodiffComposition(nodes(count)),
    "pathways of two": lambda count: rv.Composition([*map(list, itertools.pairwise(nodes(count)))]),
    "nodes and projections": by_steps(by_node_and_projection),
    "renaming": by_steps(by_renaming),
    "processing pathways": by_steps(lambda net, *pair: net.add_linear_processing_pathway(pair)),
    "learning pathways": by_steps(lambda net, *p: net.add_backpropagation_learning_pathway(p)),
    "one learning pathway": lambda count: rv.Composition((nodes(count), rv.BackPropagation)),
    "ports": by_ports_in_any_order,
    "aux_components": by_aux_components,
    "nested nodes": lambda count: rv.Composition([rv.Composition([P()]) for _ in range(count)]),
    "within another": within_another,
    "removing": emptied,
}


def lines_run(work):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("route", ROUTES)
def test_each_further_node_takes_the_same_work_to_build_and_schedule(route):
    def schedule(net):
        return net.scheduler.schedule(net).count_passes()

    def work(count):
        return lines_run(lambda: schedule(ROUTES[route](count)))

    work(3)
    few, more, most = map(work, (20, 40, 80))
    assert most - more < 2.005 * (more - few)


def test_learning_pathways_take_memory_in_proportion():
    def work(count):
        pairs = itertools.pairwise(nodes(count))
        return peak_bytes(lambda: rv.Composition([([*pair], rv.BackPropagation) for pair in pairs]))

    work(3)
    assert work(240) < 4.6 * work(60)


def test_a_long_chain_is_copied_pickled_and_run_from_its_far_end():
    chain = listening(sys.getrecursionlimit() // 4)
    net = rv.Composition(nodes=chain[::-1])
    twin = copy.deepcopy(pickle.loads(pickle.dumps(net)))
    assert twin.run([3], execution_mode=PYTHON).item() == 3
    assert pickle.loads(pickle.dumps(twin)).results.tolist() == [[[3]]]


def test_default_names_take_the_least_free_number():
    net = rv.Composition(nodes=[P(), P(name="ProcessingMechanism-1"), P(), P()])
    net.remove_node("ProcessingMechanism-2")
    net.nodes[0].name = "first"
    with pytest.raises(rv.CompositionError):
        net.add_nodes([P(), P(name="first"), "junk"])
    net.add_nodes(nodes(3))
    numbered = [f"ProcessingMechanism-{number}" for number in (1, 3, 0, 2, 4)]
    assert net.nodes.names == ["first", *numbered]


def test_nesting_works_to_its_limit_and_is_refused_past_it_from_either_end():
    net = innermost = rv.Composition([P(function=rv.Linear(slope=2))])
    for _ in range(MOST_NESTED):
        net = rv.Composition([net])
    assert net.run([3], execution_mode=PYTHON).item() == 6
    assert copy.deepcopy(pickle.loads(pickle.dumps(net))).run([4], execution_mode=PYTHON) == 8
    assert net.show_graph(output_fmt="source").count("subgraph") >= MOST_NESTED
    for edit in (lambda: rv.Composition([net]), lambda: innermost.add_node(rv.Composition([P()]))):
        with pytest.raises(rv.CompositionError, match=f"the limit is {MOST_NESTED}"):
            edit()
    assert len(innermost.nodes) == 1
    assert not net.is_nested


def test_conditions_nest_to_their_limit():
    net = rv.Composition([node := P()])
    condition = functools.reduce(lambda inner, _: rv.Not(inner), range(100), rv.Always())
    net.scheduler.add_condition(node, condition)
    assert copy.deepcopy(net).run([3], execution_mode=PYTHON).item() == 3
    with pytest.raises(rv.SettingError, match="101 deep"):
        rv.Any(condition)
    with pytest.raises(rv.SettingError, match="limits"):
        functools.reduce(lambda inner, _: rv.All(inner, inner), range(50), rv.Always())


def buried(item):
    return functools.reduce(lambda inner, _: [inner], range(5000), item)


ABSURD = {
    "a width": lambda: P(input_shapes=10**12),
    "many wide ports": lambda: P(input_shapes=[1 << 24] * 1000),
    "many ports": lambda: P(input_shapes=[1] * 10**6),
    "many named ports": lambda: P(output_ports=["a"] * 10**6),
    "a lazy variable": lambda: P(default_variable=np.broadcast_to(0.0, 10**12)),
    "lazy rows": lambda: P(default_variable=np.broadcast_to(0.0, (10**9, 2))),
    "a range": lambda: P(default_variable=range(10**12)),
    "a port's variable": lambda: rv.InputPort(variable=range(10**12)),
    "a median": lambda: P(input_shapes=10**6, output_ports=[rv.MEDIAN]),
    "a recurrent layer": lambda: rv.RecurrentTransferMechanism(input_shapes=10**6),
    "auto": lambda: rv.RecurrentTransferMechanism(input_shapes=10**6, auto=1),
    "a buried node": lambda: rv.Composition(buried(P())),
    "a buried variable": lambda: P(default_variable=buried(1)),
    "a buried sender": lambda: P(input_ports=buried(P())),
    "a buried item": lambda: rv.OutputPort(variable=buried(rv.OWNER_VALUE)),
    "a buried function": lambda: P(function=buried(rv.Linear)),
    "example trials": lambda: rv.Composition([P()]).get_input_format(num_trials=10**12),
}


@pytest.mark.parametrize("case", ABSURD)
def test_what_is_absurd_is_refused(case):
    with pytest.raises(rv.RanvierError):
        ABSURD[case]()
