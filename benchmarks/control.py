"""Time a controller's grid search beside PsyNeuLink's compiled mode.

A colour and a word pathway feed a response layer. Before each trial the controller tries a grid of
slopes for the two, and takes those with the most evidence for the ink's colour, less their costs.
"""

import argparse

import harness
import numpy as np
import psyneulink

import ranvier

TRIALS = 20


def controlled_stroop(lib, samples):
    """The network, and its input nodes. ``lib`` may be PsyNeuLink."""
    ink, word = (lib.TransferMechanism(input_shapes=2) for _ in range(2))
    hidden = [lib.TransferMechanism(input_shapes=2, function=lib.Logistic(x_0=1)) for _ in range(2)]
    response = lib.TransferMechanism(input_shapes=2, function=lib.Logistic)
    contrast = np.array([[1.0, -1], [-1, 1]])
    net = lib.Composition(controller_mode=lib.BEFORE)
    for source, layer, strength in zip((ink, word), hidden, (1.5, 2.5), strict=True):
        net.add_linear_processing_pathway([source, contrast, layer, strength * contrast, response])
    signals = [
        lib.ControlSignal(
            modulates=(lib.SLOPE, source),
            allocation_samples=np.linspace(0.1, 4, samples),
            cost_options=lib.CostFunctions.INTENSITY,
            intensity_cost_function=lib.Exponential(rate=0.8, bias=-4),
        )
        for source in (ink, word)
    ]
    controller = lib.OptimizationControlMechanism(
        agent_rep=net,
        state_features=[ink.input_port, word.input_port],
        objective_mechanism=lib.ObjectiveMechanism(monitor=[(response, np.array([[1.0], [-1]]))]),
        function=lib.GridSearch(),
        control_signals=signals,
    )
    net.add_controller(controller)
    return net, ink, word


def runner(lib, samples):
    net, ink, word = controlled_stroop(lib, samples)
    rng = np.random.default_rng(0)
    inputs = {ink: rng.uniform(0.5, 1, (TRIALS, 1)) * [1, 0], word: rng.uniform(size=(TRIALS, 2))}
    return net, lambda: net.run(inputs=inputs, execution_mode=lib.ExecutionMode.LLVMRun)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", nargs="*", type=int, default=[5, 32, 100], help="a signal")
    for samples in parser.parse_args().samples:
        contenders, results = {}, []
        for name, lib in (("ranvier", ranvier), ("PsyNeuLink LLVMRun", psyneulink)):
            net, run = runner(lib, samples)
            run()
            results.append(np.array(net.results, float))
            contenders[name] = (run, TRIALS)
        harness.require_close("PsyNeuLink", results[:1], results[1:], 1e-9)
        title = f"A search of {samples**2:,} allocations, float64: one trial"
        harness.report(title, harness.race(contenders, 5))


if __name__ == "__main__":
    main()
