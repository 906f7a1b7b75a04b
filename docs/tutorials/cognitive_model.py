# %% [markdown]
"""
# Build, train and fit a cognitive model

People are slow to name the ink of a word that spells another colour. This is the Stroop effect.
Suppose that it is larger in one group of people than in another. **Does that group attend less
well, or does it only respond more cautiously?** Both would slow them down, so it takes a model
of their choices and times to tell.

You will build a small network, train it, let it make timed decisions, and fit it to a table of
trials. You need only [ranvier](../installing.md). This tutorial is also a
[notebook](cognitive_model.ipynb) and a [script](cognitive_model.py).
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ranvier as rv
from ranvier import fitting

# %% [markdown]
"""
## Build the network

Three words cover most of ranvier. A *mechanism* is a layer of units with a function. A *projection*
is a matrix of weights from one mechanism to another. A *composition* is a network of both.

This network follows Cohen, Dunbar and McClelland (1990). The ink and the word each have a pathway
to two response units, for "red" and "green".

```text
ink  ──► ink hidden  ──┐
             ▲         │
           task        ├──► response
             ▼         │
word ──► word hidden ──┘
```

A bias of -4 keeps the hidden units almost silent. The task layer stands for attention: each of its
two units cancels that bias in one pathway.
"""

# %%
ink = rv.TransferMechanism(input_shapes=2, name="ink")
word = rv.TransferMechanism(input_shapes=2, name="word")
task = rv.TransferMechanism(input_shapes=2, name="task")
ink_hidden = rv.TransferMechanism(input_shapes=2, function=rv.Logistic(bias=-4), name="ink hidden")
word_hidden = rv.TransferMechanism(
    input_shapes=2, function=rv.Logistic(bias=-4), name="word hidden"
)
response = rv.TransferMechanism(input_shapes=2, function=rv.Logistic, name="response")

# %% [markdown]
"""
A pathway is a list of mechanisms with matrices between them. A matrix has a row for each unit that
sends, and a column for each unit that receives. An `AutodiffComposition` is a composition that
learns by backpropagation, here on the sum of squared errors. The weights into the response start at
zero, so it knows nothing yet. Those from the task are fixed.
"""

# %%
network = rv.AutodiffComposition(loss_spec=rv.Loss.SSE, learning_rate=0.05, seed=0, name="network")
encoding, untrained = np.array([[2, -2], [-2, 2]]), np.zeros((2, 2))
network.add_linear_processing_pathway([ink, encoding, ink_hidden, untrained, response])
network.add_linear_processing_pathway([word, encoding, word_hidden, untrained, response])

to_ink = rv.MappingProjection(task, ink_hidden, matrix=[[4, 4], [0, 0]], learnable=False)
to_word = rv.MappingProjection(task, word_hidden, matrix=[[0, 0], [4, 4]], learnable=False)
network.add_projections([to_ink, to_word])

# %% [markdown]
"""
## Train it

People read words more often than they name colours. So in each epoch the network names each colour
once, and reads each word five times. Data is a dict with a list of trials for each mechanism.

A *probe* records what a mechanism does on inputs of your choice, after each epoch. Here it watches
the response to red ink alone, and to the word RED alone.
"""

# %%
RED, GREEN, NOTHING = [1, 0], [0, 1], [0, 0]
NAME_INK, READ_WORD = [1, 0], [0, 1]

practice = {
    task: [NAME_INK, NAME_INK] + [READ_WORD, READ_WORD] * 5,
    ink: [RED, GREEN] + [NOTHING, NOTHING] * 5,
    word: [NOTHING, NOTHING] + [RED, GREEN] * 5,
}
red_alone = {task: [NAME_INK, READ_WORD], ink: [RED, NOTHING], word: [NOTHING, RED]}

network.learn(
    inputs=practice,
    targets={response: [RED, GREEN] * 6},
    epochs=1000,
    probes={"red alone": (response, red_alone)},
)

says_red = network.curves["red alone"][:, :, 0]  # epochs, the two trials, the unit for "red"
plt.figure(figsize=(6, 3.5), layout="constrained")
plt.plot(network.curves["epoch"], says_red, label=["naming red ink", "reading the word RED"])
plt.xlabel("epoch")
plt.ylabel('activity of the response "red"')
plt.legend()
plt.show()

# %% [markdown]
"""
Both curves start at 0.5, which is a guess. Reading rises faster and stays ahead. The two pathways
are built alike, so practice is the only cause.

## Let it decide

The network gives activities, but an experiment gives choices and times. A drift diffusion model
(`DDM`) turns one into the other: it adds up noisy evidence until the sum reaches a threshold. Its
evidence here is "red" minus "green".

A composition can be a part of another one, so the whole model is one more pathway.
"""

# %%
diffusion = rv.DriftDiffusionIntegrator(
    rate=4, noise=1, threshold=0.8, non_decision_time=0.3, time_step_size=0.01
)
decision = rv.DDM(
    function=diffusion, output_ports=[rv.DECISION_OUTCOME, rv.RESPONSE_TIME], name="decision"
)
model = rv.Composition([network, np.array([[1], [-1]]), decision], name="Stroop model")

# %% [markdown]
"""
The task is now always to name the ink, and the ink is always red. The outcome 1 means "red", so it
is a correct answer. Only the word differs between conditions. The table of conditions has a column
for each input unit, and `columns` says which of them belong to which mechanism.

`simulate` repeats some trials with fresh noise, and leaves the model as it was. It can also try
other values of any parameter. You name one as `"mechanism.parameter"`, after the name of any inner
composition. The `slope` of the task layer multiplies its activity, so that is the strength of
attention. Caution is the threshold of the decision.
"""

# %%
conditions = pd.DataFrame(
    [["congruent", *RED], ["neutral", *NOTHING], ["conflict", *GREEN]],
    columns=["condition", "word red", "word green"],
).assign(**{"ink red": 1, "ink green": 0, "name ink": 1, "read word": 0})
columns = {
    task: ["name ink", "read word"],
    ink: ["ink red", "ink green"],
    word: ["word red", "word green"],
}
ATTENTION, CAUTION = "network/task.slope", "decision.threshold"


def experiment(attention, caution, repeats, seed):
    """A table with a row for each simulated trial."""
    inputs = {mechanism: conditions[names] for mechanism, names in columns.items()}
    parameters = {ATTENTION: [attention], CAUTION: [caution]}
    trials = model.simulate(inputs, repeats=repeats, parameters=parameters, seed=seed)
    correct, rt = trials[decision].reshape(-1, 2).T
    return pd.concat([conditions] * repeats, ignore_index=True).assign(correct=correct, rt=rt)


people = {"typical": (0.6, 0.8), "less attentive": (0.4, 0.8), "more cautious": (0.6, 1.0)}
means = {}
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
for name, (attention, caution) in people.items():
    table = experiment(attention, caution, repeats=10_000, seed=0)
    means[name] = table.groupby("condition", sort=False)[["rt", "correct"]].mean()
    left.plot(means[name]["rt"], marker="o", label=name)
    right.plot(1 - means[name]["correct"], marker="o")
left.set_ylabel("mean response time (s)")
right.set_ylabel("share of errors")
left.legend()
plt.show()

# %% [markdown]
"""
On the left, each line rises towards the conflicting word. That is the Stroop effect, although the
network never saw ink and word together in training. Less attention and more caution both make
responses slower and the effect larger. The errors on the right tell the two apart: less attention
brings more of them, and more caution fewer.

## Fit it to data

Real data would come from `pd.read_csv`, with a row for each trial. Here the model makes the data,
so that you can check the answer. The patients are less attentive than the controls, and just as
cautious.
"""

# %%
controls = experiment(attention=0.6, caution=0.8, repeats=400, seed=1).assign(group="controls")
patients = experiment(attention=0.4, caution=0.8, repeats=400, seed=2).assign(group="patients")
data = pd.concat([controls, patients], ignore_index=True)
print(data[["group", "condition", "correct", "rt"]].head())

# %% [markdown]
"""
`fitting.fit` finds the parameters under which the observed choices and times are most likely. It
estimates that likelihood from simulations, so the model needs no formula for it. You say which
columns are inputs, which are outcomes, and between which bounds each parameter lies.
Attention stops at 1 here. Beyond that the hidden units saturate, and too much attention would look
just like too little.

`depends_on` gives a parameter one value for each group. Fit the model once for each explanation.
"""

# %%
fits = {}
for name, parameter in {"attention": ATTENTION, "caution": CAUTION}.items():
    fits[name] = fitting.fit(
        model,
        data,
        inputs=columns,
        outcomes={decision: ["correct", "rt"]},
        categorical=["correct"],
        parameters={ATTENTION: (0.2, 1.0), CAUTION: (0.4, 1.4)},
        depends_on={parameter: "group"},
        repeats=2000,
        seed=0,
    )
    print(f"If the groups differ in {name}, BIC is {fits[name].bic:.0f}")
    print(fits[name].parameters.iloc[0].round(2).to_string(), end="\n\n")

# %% [markdown]
"""
The Bayesian information criterion (BIC) weighs a fit against its number of parameters. Lower is
better, and a gap of 10 counts as very strong evidence. Attention wins by more than that. Its
estimates are also close to the values that made the data: 0.6 and 0.4 for attention, and 0.8 for
caution.

The better of two models can still be a bad one, so look at it beside the data.
"""

# %%
figure, panels = plt.subplots(2, 3, figsize=(10, 5), sharex=True, sharey=True, layout="constrained")
fits["attention"].plot(by=["group", "condition"], ax=panels)
plt.show()

# %% [markdown]
"""
The bars are the data and the lines are the model, with one colour for correct answers and one for
errors. The lines follow the bars in all six panels, including the patients' extra errors in the
conflict condition.

## Where to go next

- [Fitting](../fitting.md) has fits for each subject (`by=`), confidence intervals (`bootstrap=`)
  and lapses of attention (`lapse=`).
- [Compositions](../compositions.md) and [validation](../training.md) say more about training.
- [Integrators](../integrators.md) has other models of decisions, and [control](../control.md) lets
  a model set its own attention.
- `model.checkpoint("stroop.ranvier")` saves the model, and `model.show_graph()` draws it if
  Graphviz is installed. See [files and pictures](../files.md).
"""
