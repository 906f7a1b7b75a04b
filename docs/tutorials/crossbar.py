# %% [markdown]
"""
# Train a network on a crossbar

A crossbar stores each weight of a layer in an analog device, and learns by sending pulses to those
devices. Real devices move in coarse steps, and their steps up and down differ. **How fine must the
steps be for a network to learn, and can a better algorithm make up for a poor device?**

You will train a digital network, look at single devices, move the network onto them, and compare
two ways of training it. You need only [ranvier](../installing.md). This tutorial is also a
[notebook](crossbar.ipynb) and a [script](crossbar.py).
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

import ranvier as rv
from ranvier import analog

# %% [markdown]
"""
## Make some data

The task is to read digits of 5 by 3 pixels through noise. Any array with a row for each example
would do in its place.
"""

# %%
FONT = """
### .#. ### ### #.# ### ### ### ### ###
#.# ##. ..# ..# #.# #.. #.. ..# #.# #.#
#.# .#. ### .## ### ### ### .#. ### ###
#.# .#. #.. ..# ..# ..# #.# .#. #.# ..#
### ### ### ### ..# ### ### .#. ### ###
"""
glyphs = zip(*(line.split() for line in FONT.strip().splitlines()), strict=True)
clean = np.array([[pixel == "#" for pixel in "".join(glyph)] for glyph in glyphs]) - 0.5

labels = np.arange(2000) % 10
images = clean[labels] + np.random.default_rng(0).normal(0, 0.2, (2000, 15))
training, validation = (images[:1000], labels[:1000]), (images[1000:], labels[1000:])

figure, panels = plt.subplots(2, 10, figsize=(7, 2), layout="constrained")
for panel, image in zip(panels.flat, [*clean, *images[:10]], strict=True):
    panel.imshow(image.reshape(5, 3), cmap="gray_r", vmin=-0.5, vmax=0.5)
    panel.axis("off")
plt.show()

# %% [markdown]
"""
The top row has the ten digits, and the bottom row one noisy example of each.

## Train a digital network

In ranvier, a layer of units is a *mechanism*, a matrix of weights is a *projection*, and a network
is a *composition*. You list the layers in order, with the projections between them.

`crossbar=None` gives ordinary digital weights. They show what a perfect device would reach.
"""


# %%
def reader(crossbar):
    """A 15-16-10 classifier with both of its matrices on a kind of crossbar."""
    pathway = [
        rv.TransferMechanism(input_shapes=15, name="pixels"),
        rv.MappingProjection(matrix=rv.XavierMatrix(), crossbar=crossbar, name="first"),
        rv.TransferMechanism(input_shapes=16, function=rv.Tanh, name="hidden"),
        rv.MappingProjection(matrix=rv.XavierMatrix(), crossbar=crossbar, name="second"),
        rv.TransferMechanism(input_shapes=10, function=rv.SoftMax, name="digit"),
    ]
    return rv.AutodiffComposition(
        pathway, loss_spec=rv.Loss.CROSS_ENTROPY, learning_rate=0.05, dtype="float32", seed=0
    )


options = {"epochs": 3, "validation": validation, "metrics": ["accuracy"]}
digital = reader(crossbar=None)
digital.learn(*training, **options)
digital_accuracy = digital.curves["validation_accuracy"][-1]
print(f"Digital weights read {digital_accuracy:.1%} of the validation digits")

# %% [markdown]
"""
## Look at the devices

A device model says how far one pulse moves a weight. `dw_min` is the mean step, and weights lie
between about -0.6 and 0.6. A `ConstantStepDevice` takes the same step everywhere. A
`SoftBoundsDevice` takes smaller steps as it nears a bound, as many resistive memories do.

To see that, do what you would in a laboratory: send 150 pulses up and 150 down, and read after
each. Here one input feeds five devices. A target far out of reach makes each training step send a
pulse, and `desired_bl=1` allows only one. A *probe* records the outputs, which equal the weights.
"""


# %%
def pulse_response(device):
    """The weights of five devices after each pulse."""
    crossbar = analog.Crossbar(
        device=device,
        update=analog.UpdateParameters(desired_bl=1),
        forward=analog.IOParameters(is_perfect=True),
    )
    source, readout = rv.TransferMechanism(input_shapes=1), rv.TransferMechanism(input_shapes=5)
    row = rv.MappingProjection(matrix=np.zeros((1, 5)), crossbar=crossbar)
    bench = rv.AutodiffComposition([source, row, readout], learning_rate=1, seed=0)
    targets = np.repeat([[100] * 5, [-100] * 5], 150, axis=0)
    bench.learn(np.ones((300, 1)), targets, steps=300, probes={"weights": (readout, [[1]])})
    return bench.curves["weights"][:, 0]


responses = {
    "constant steps": pulse_response(analog.ConstantStepDevice(dw_min=0.015)),
    "soft bounds": pulse_response(analog.SoftBoundsDevice(dw_min=0.015)),
}
figure, panels = plt.subplots(1, 2, figsize=(9, 3.5), sharey=True, layout="constrained")
for panel, (name, weights) in zip(panels, responses.items(), strict=True):
    panel.plot(weights)
    panel.axvline(150, color="grey", linestyle=":")
    panel.set(title=name, xlabel="pulses: 150 up, then 150 down")
panels[0].set_ylabel("weight")
plt.show()

# %% [markdown]
"""
Each line is one device. They differ in their steps and their bounds, by 30% unless you say
otherwise. On the right, look at the dotted line: the last steps up were tiny, but the first steps
down are large. Pulses that should cancel therefore pull a weight towards zero.

## Train on the crossbar

A `Crossbar` joins a device to the circuits around it. By default, each read passes through a 7-bit
DAC, output noise and a 9-bit ADC, both forwards and backwards. Each update is a pair of random
pulse trains on the rows and the columns, and a device takes a step where two pulses meet.

Nothing else about the network changes.
"""

# %%
chip = reader(analog.Crossbar(device=analog.ConstantStepDevice(dw_min=0.001)))
chip.learn(*training, **options)
print(f"Fine, constant steps read {chip.curves['validation_accuracy'][-1]:.1%}")

# %% [markdown]
"""
With fine and even steps, the crossbar comes close to the digital network.

## Sweep the size of a step

`sweep` trains a copy of a network for each value of a parameter and each seed. The seed draws the
starting weights, the devices and the noise, so each seed is another chip. A parameter's name is
`"projection.parameter"`, and a tuple of names changes several together.

The third design has the same soft-bounds devices, but trains in *mixed precision*. It adds up the
updates in a digital matrix, and pulses a device only when a whole step is due.
"""

# %%
designs = {
    "constant steps": analog.ConstantStepDevice(),
    "soft bounds": analog.SoftBoundsDevice(),
    "soft bounds, mixed precision": analog.MixedPrecisionCompound(analog.SoftBoundsDevice()),
}
step_sizes = [0.01, 0.03, 0.1, 0.3]
accuracies = {}
for name, device in designs.items():
    runs = reader(analog.Crossbar(device=device)).sweep(
        *training,
        **options,
        parameters={("first.dw_min", "second.dw_min"): step_sizes},
        seeds=range(3),
    )
    # The last check of each run, as (step sizes, seeds).
    accuracies[name] = runs.curves["validation_accuracy"][:, -1].reshape(runs.shape)

plt.figure(figsize=(7, 4), layout="constrained")
plt.axhline(digital_accuracy, color="grey", linestyle=":", label="digital weights")
for name, accuracy in accuracies.items():
    plt.semilogx(step_sizes, accuracy.mean(axis=1), marker="o", label=name)
    plt.fill_between(step_sizes, accuracy.min(axis=1), accuracy.max(axis=1), alpha=0.2)
plt.xticks(step_sizes, [str(size) for size in step_sizes])
plt.xlabel("mean step of a device, dw_min")
plt.ylabel("validation accuracy")
plt.legend()
plt.show()

# %% [markdown]
"""
The lines are means over three chips, and the bands reach from the worst chip to the best.

- With constant steps, the network learns well up to steps of about 0.03, which is 40 steps from
  bound to bound. Coarser steps cost more and more.
- Soft bounds are worse at every step size. Even the finest steps leave a wide gap, because the
  pull towards zero stays.
- Mixed precision repairs most of the loss, even with very coarse steps. Updates that cancel do so
  in the digital matrix, and never reach the device. The price is that matrix: a digital number for
  each weight, and the arithmetic to update it.

## Where to go next

- [Crossbars](../crossbars.md) lists the other devices, the Tiki-Taka algorithm, and every setting
  of the converters. All of their numbers can be swept, such as `"first.forward.out_noise"`. It also
  shows how `analog.convert` puts a PyTorch model on crossbars.
- [Extending](../extending.md#a-device) shows how to write the model of a device that you measured.
- [Analog hardware](../analog.md) covers networks that are trained digitally and then programmed
  onto devices that drift.
- [Sweeps](../sweeps.md) has tables of results, threads and clusters.
"""
