"""Time the conflict-monitoring model of Botvinick et al. (2001) beside PsyNeuLink's compiled mode.

It is the Stroop network of Cohen and Huston (1994): layers for ink colour, word, task and response,
with inhibition within each and symmetric excitation between them. Conflict is the Hopfield energy
of the response layer. A trial is 500 cycles with only the task, and then 1,000 with a stimulus.
"""

import harness
import numpy as np
import psyneulink

import ranvier

PRIMING, STIMULUS = 500, 1000
RATE, INHIBITION, BIAS = 0.01, -2.0, 4.0
TASK, COLOUR, WORD = 4.0, 1.5, 2.5
RED, GREEN, NEUTRAL = np.eye(3)
WORDS = {"congruent": RED, "incongruent": GREEN, "neutral": NEUTRAL}


def stroop(lib):
    """The network, and its input nodes for ink, word and task. ``lib`` may be PsyNeuLink."""

    def layer(width, bias=0.0, **more):
        return lib.RecurrentTransferMechanism(
            input_shapes=width,
            function=lib.Logistic(x_0=bias),
            hetero=INHIBITION,
            integrator_mode=True,
            integration_rate=RATE,
            **more,
        )

    # The energy is -1/2 of the sum over ordered pairs, and the paper's measure is the whole sum.
    weights = 2 * INHIBITION * (1 - np.eye(2))
    conflict = {
        lib.NAME: "conflict",
        lib.VARIABLE: (lib.OWNER_VALUE, 0),
        lib.FUNCTION: lib.Stability(np.zeros(2), metric=lib.ENERGY, matrix=weights),
    }
    colour, word, task = layer(3, BIAS), layer(3, BIAS), layer(2)
    response = layer(2, output_ports=[lib.RESULT, conflict])
    sources = [lib.TransferMechanism(input_shapes=width) for width in (3, 3, 2)]
    net = lib.Composition()
    net.add_nodes([*sources, colour, word, task, response])

    def connect(sender, receiver, matrix):
        net.add_projection(lib.MappingProjection(matrix=matrix), sender, receiver)

    for source, hidden, width in zip(sources, (colour, word, task), (3, 3, 2), strict=True):
        connect(source, hidden, np.eye(width))
    for demand, hidden, strength in zip(np.eye(2), (colour, word), (COLOUR, WORD), strict=True):
        for other, matrix in (
            (task, TASK * np.outer(np.ones(3), demand)),
            (response, strength * np.eye(3, 2)),
        ):
            connect(hidden, other, matrix)
            connect(other, hidden, matrix.T.copy())
    return net, sources


def runner(lib):
    """A function that names the ink in each condition, one trial after another."""
    net, (ink, word, task) = stroop(lib)
    is_shown = np.tile(np.arange(PRIMING + STIMULUS) >= PRIMING, len(WORDS))[:, None]
    words = np.repeat([*WORDS.values()], PRIMING + STIMULUS, axis=0)
    inputs = {ink: is_shown * RED, word: is_shown * words, task: np.ones_like(is_shown) * [1.0, 0]}
    return net, lambda: net.run(inputs=inputs, execution_mode=lib.ExecutionMode.LLVMRun)


def main():
    cycles, contenders, conflicts = len(WORDS) * (PRIMING + STIMULUS), {}, []
    for name, lib in (("ranvier", ranvier), ("PsyNeuLink LLVMRun", psyneulink)):
        net, run = runner(lib)
        run()
        conflicts.append(np.array([result[-1][0] for result in net.results]))
        contenders[name] = (run, cycles)
    harness.require_close("PsyNeuLink", conflicts[:1], conflicts[1:], 1e-9)
    peaks = conflicts[0].reshape(len(WORDS), -1)[:, -1]
    print("Conflict at the end:", ", ".join(map("{} {:.2f}".format, WORDS, peaks)))
    harness.report("Botvinick's conflict model, float64: one cycle", harness.race(contenders, 5))


if __name__ == "__main__":
    main()
