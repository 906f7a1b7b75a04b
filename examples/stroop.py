"""The Stroop effect: a conflicting word slows colour naming, but conflicting ink not reading.

After Cohen, Dunbar and McClelland (1990). Two pathways lead to one response, and a task unit lets
either of them through. They are built alike: reading wins only because it is practised more.
"""

import argparse

import numpy as np
from matplotlib import pyplot

import ranvier as rv

TASKS = ("colour", "word")
LABELS = ("colour naming", "word reading")
RED, GREEN, NOTHING = np.array([[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]])
CONDITIONS = {"congruent": RED, "neutral": NOTHING, "conflict": GREEN}
"""What the other pathway sees, while the one that the task is about sees red."""

CASCADE_RATE = 0.1
EVIDENCE_RATE = 0.1
THRESHOLD = 1.0


def network(seed):
    """Two pathways of two hidden units each, which rest near zero unless their task is on."""
    task = rv.TransferMechanism(input_shapes=2, name="task")
    response = rv.TransferMechanism(input_shapes=2, function=rv.Logistic, name="response")
    net = rv.AutodiffComposition(loss_spec=rv.Loss.SSE, learning_rate=0.05, seed=seed)
    for name, cue in zip(TASKS, np.eye(2), strict=True):
        stimulus = rv.TransferMechanism(input_shapes=2, name=name)
        hidden = rv.TransferMechanism(
            input_shapes=2, function=rv.Logistic(bias=-4), name=f"{name} hidden"
        )
        encoding, small = np.array([[2, -2], [-2, 2]]), rv.RandomMatrix(center=0, range=0.1)
        net.add_linear_processing_pathway([stimulus, encoding, hidden, small, response])
        attention = rv.MappingProjection(matrix=np.outer(cue, [4, 4]), learnable=False)
        net.add_projection(attention, task, hidden)
    return net


def stimuli(net, task, attended, ignored=NOTHING):
    """The inputs of one trial."""
    seen = {net.nodes[name]: attended if name == task else ignored for name in TASKS}
    return {net.nodes["task"]: np.equal(TASKS, task) * 1.0, **seen}


def practise(net, epochs, ratio):
    """Train on each task alone, with ``ratio`` words read for each colour that is named."""
    lessons = [(task, colour) for task in ["colour", *["word"] * ratio] for colour in (RED, GREEN)]
    trials = [stimuli(net, *lesson) for lesson in lessons]
    inputs = {node: [trial[node] for trial in trials] for node in trials[0]}
    targets = {net.nodes["response"]: [colour for _, colour in lessons]}
    net.learn(inputs, targets, epochs=epochs, randomize_minibatches=True)


def add_time(net):
    """Let activity build up over passes, and sum the lead of one response over the other."""
    for name in ("colour hidden", "word hidden", "response"):
        net.nodes[name].integrator_mode, net.nodes[name].integration_rate = True, CASCADE_RATE
    evidence = rv.RecurrentTransferMechanism(input_shapes=1, auto=1, name="evidence for red")
    net.add_projection([[EVIDENCE_RATE], [-EVIDENCE_RATE]], net.nodes["response"], evidence)
    evidence.set_log_conditions(rv.VALUE)
    return evidence


def respond(net, evidence, task, ignored):
    """The evidence at each pass, from when red appears until the network says so."""
    net.reset()
    settled = {rv.TimeScale.TRIAL: rv.AfterNPasses(100)}
    net.run(stimuli(net, task, NOTHING), termination_processing=settled)
    evidence.reset()
    evidence.log.clear_entries()
    decided = {rv.TimeScale.TRIAL: rv.Threshold(evidence, rv.VALUE, THRESHOLD, ">=", (0, 0))}
    net.run(stimuli(net, task, RED, ignored), termination_processing=decided)
    return np.ravel(evidence.log.nparray_dictionary()[net.name][rv.VALUE])


def plot(courses, path):
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for task, label, colour in zip(TASKS, LABELS, ("C3", "C0"), strict=True):
        times = [len(courses[task, condition]) for condition in CONDITIONS]
        left.plot(list(CONDITIONS), times, marker="o", color=colour, label=label)
        for condition, style in zip(CONDITIONS, (":", "-", "--"), strict=True):
            course = [0, *courses[task, condition]]
            right.plot(course, style, color=colour, label=f"{label}, {condition}")
    left.set(ylabel="reaction time, in passes", title="The Stroop effect", ylim=(0, None))
    right.axhline(THRESHOLD, color="grey", linewidth=0.8)
    right.set(xlabel="pass", ylabel="evidence for the right response", title="Reaching a decision")
    for axes in (left, right):
        axes.legend(frameon=False, loc="lower right", fontsize="small")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)
    pyplot.close(figure)


def main(path="stroop.png", epochs=250, ratio=10, seed=0):
    """Train, plot, and give the reaction time for each task and condition."""
    net = network(seed)
    practise(net, epochs, ratio)
    evidence = add_time(net)
    courses = {
        (task, condition): respond(net, evidence, task, ignored)
        for task in TASKS
        for condition, ignored in CONDITIONS.items()
    }
    for task, label in zip(TASKS, LABELS, strict=True):
        print(f"{label}:", ", ".join(f"{c} {len(courses[task, c])}" for c in CONDITIONS), "passes")
    plot(courses, path)
    return {key: len(course) for key, course in courses.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default="stroop.png", help="where the plot goes")
    parser.add_argument("--epochs", type=int, default=250)
    parser.add_argument("--ratio", type=int, default=10, help="words read for each colour named")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
