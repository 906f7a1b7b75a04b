# %% [markdown]
"""
# Evolve a network and an optimizer

Evolution needs only a score, so it works where there is no gradient. That holds for a controller
that gets nothing but a reward, and for the formula of an optimizer. It is also good at exploiting
luck. **Is what evolves still good on cases that the search never met?**

You will evolve a network that swings a pendulum up, and then an optimizer that trains a
network to predict that pendulum. You need only [ranvier](../installing.md). This tutorial is also a
[notebook](evolution.ipynb) and a [script](evolution.py).
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

import ranvier as rv
from ranvier import particles, rules, search

# %% [markdown]
"""
## Describe the world

An `Environment` says how an episode starts, what an action does, and what the network sees. This
pendulum starts near the bottom, and its motor is too weak to lift it straight up. An episode ends
when it reaches the top, and each step until then has a reward of -1.

ranvier runs these methods once to record their arithmetic, and compiles that to native code. So
write them with NumPy's functions: `np.where` in place of `if`, and `np.stack` for `np.array`.
"""


# %%
class Pendulum(particles.Environment):
    max_steps = 200  # of 0.05 seconds each

    def reset(self, random):
        return np.pi + random.uniform(-0.5, 0.5), 0.0  # the angle from upright, and the speed

    def step(self, state, action, random):
        angle, speed = state
        speed = speed + 0.05 * (10 * np.sin(angle) + 2 * action[0] - 0.1 * speed)
        angle = angle + 0.05 * speed
        is_up = np.cos(angle) > 0.99
        return (angle, speed), -1.0, is_up  # the next state, the reward, and whether it is over

    def observe(self, state):
        angle, speed = state
        return np.stack([np.cos(angle), np.sin(angle), speed / 4])


# %% [markdown]
"""
## Evolve a network

In ranvier, a layer of units is a *mechanism*, and a network is a *composition*. You list the layers
in order, with the starting weights between them. This network has 3 inputs, 8 hidden units and one
output, which drives the motor.

A `Population` holds many variants of its weights. `Episodes` scores each variant by its total
reward. `PGPE` is an evolution strategy: it tries variants around a centre, and moves the centre
towards the better ones.
"""

# %%
layers = [
    rv.TransferMechanism(input_shapes=3),
    rv.XavierMatrix(),
    rv.TransferMechanism(input_shapes=8, function=rv.Tanh),
    rv.XavierMatrix(),
    rv.TransferMechanism(input_shapes=1, function=rv.Tanh),
]
controller = rv.AutodiffComposition(layers, seed=0)

population = particles.Population(controller, size=64, spread=0.5, seed=0)
fitness = particles.Episodes(Pendulum(), episodes=8, seed=0)
evolved = particles.PGPE(population).minimize(fitness, generations=40)

evolved.plot()
plt.show()

# %% [markdown]
"""
Every search in ranvier minimises, so the fitness is minus the total reward: here, the steps that it
takes to reach the top. At first, most variants run out of time at 200. Then the median falls, as
the whole population learns.

`evolved.best` is an ordinary composition. Test it on starts that the search never met, by giving
`Episodes` another seed.
"""

# %%
test = particles.Episodes(Pendulum(), episodes=5, seed=1)
episodes = {}
figure, panels = plt.subplots(
    1, 2, figsize=(9, 3.2), sharex=True, sharey=True, layout="constrained"
)
networks = {"before evolution": controller, "after evolution": evolved.best}
for panel, (name, network) in zip(panels, networks.items(), strict=True):
    episodes[name] = [test.replay(network, episode=number) for number in range(5)]
    for episode in episodes[name]:
        height = episode.observations[:, 0]
        panel.plot(0.05 * np.arange(len(height)), height, marker="o", markevery=[-1])
    panel.set(title=name, xlabel="time (s)")
panels[0].set_ylabel("height of the tip")
plt.show()

# %% [markdown]
"""
Each line is one new start, and a dot marks its end. The first network never gets near the top,
where the height is 1. The evolved one swings back and forth to gain energy, and gets there every
time. Nobody told it to swing.

## Pose a task for optimizers

Now for a problem that does have a gradient: predict what the pendulum's sensors will read after
half a second with the motor off. The same class makes the data, since it is plain NumPy.
"""

# %%
rng, pendulum = np.random.default_rng(0), Pendulum()


def examples(count):
    """Readings of random states, and the readings ten steps later."""
    state = rng.uniform(-np.pi, np.pi, count), rng.uniform(-4, 4, count)
    now = pendulum.observe(state).T
    for _ in range(10):
        state, _, _ = pendulum.step(state, action=[0], random=None)
    return now, pendulum.observe(state).T


layers = [
    rv.TransferMechanism(input_shapes=3),
    rv.XavierMatrix(),
    rv.TransferMechanism(input_shapes=12, function=rv.Tanh(bias=np.linspace(-1, 1, 12))),
    rv.XavierMatrix(),
    rv.TransferMechanism(input_shapes=3),
]
predictor = rv.AutodiffComposition(layers, dtype="float32", seed=0, name="predictor")

# %% [markdown]
"""
A `Task` is a network with data and a budget of steps. An optimizer's score is the validation loss
at the end of that budget. The `schedule` lowers the learning rate along a cosine, for every
optimizer alike.
"""

# %%
budget = {"steps": 100, "minibatch_size": 16, "randomize_minibatches": True, "schedule": "cosine"}
task = search.Task(predictor, *examples(512), validation=examples(256), **budget)

# %% [markdown]
"""
## Evolve an optimizer

ranvier calls an optimizer a *rule*. A rule is a short formula, so a search can mutate it and cross
it with others. This one starts from three well-known rules, and tunes the learning rate of each
candidate. It tries only a few hundred. A serious search tries tens of thousands, on several tasks.
"""

# %%
known = [rules.sgd(momentum=0.9), rules.adam(), rules.lion()]
found = search.evolve(task, evaluations=400, start=known, population_size=16, seed=0)
print(found.best)

found.plot()
plt.show()

# %% [markdown]
"""
The printed lines are the whole optimizer, and evolved formulas are seldom tidy. `grad` is the
gradient and `param` is a matrix of weights. A name with a prime is a value that is kept for the
next step, and `t1`, `t2` and so on are intermediate results.

In the picture, the loss falls as the search goes on. It can also rise, because each generation
brings a new seed, on which the survivors must prove themselves again.

## Test it fairly

That loss flatters the winner, which was picked for doing well on just this data. A fair test gives
every rule the same new data, tunes each rule's learning rate in the same way, and then scores it on
yet other seeds. `varied` gives the same task with other starting weights and another order of data.
"""

# %%
new_task = search.Task(predictor, *examples(512), validation=examples(256), **budget)
names = ["SGD with momentum", "Adam", "Lion", "evolved"]
tuned = search.tune([*known, found.best], [new_task.varied(seed=seed) for seed in (1, 2, 3)])
losses = np.array([search.evaluate(tuned, new_task.varied(seed=seed)) for seed in range(10, 30)])

for name, rule, loss in zip(names, tuned, np.median(losses, axis=0), strict=True):
    print(f"{name:18} learning rate {rule.learning_rate:<7.2g} median loss {loss:.4f}")

plt.figure(figsize=(6.4, 3.5), layout="constrained")
plt.boxplot(losses)
plt.xticks([1, 2, 3, 4], names)
plt.ylim(bottom=0)
plt.ylabel("validation loss, over 20 new seeds")
plt.show()

# %% [markdown]
"""
Each box holds the middle half of the seeds. The evolved rule has the lowest median, so its gain was
not all luck. But this is one network with one budget, and only the rates of the others were tuned.
It says nothing about other problems. Processors round differently, so your search may well find
another formula.

## Use it

A rule trains any composition. `rule.optimizer(module.parameters())` makes it a PyTorch optimizer,
and `rule.save("rule.json")` keeps it.
"""

# %%
predictor.optimizer_type = tuned[-1]
unseen = examples(256)
before = predictor.score(*unseen)["loss"]
predictor.learn(*examples(512), **budget)
after = predictor.score(*unseen)["loss"]
print(f"The loss fell from {before:.3f} to {after:.3f}")

# %% [markdown]
"""
## Where to go next

- [Particles and populations](../particles.md) has CMA-ES, genetic algorithms and swarms, and
  evolves PyTorch modules and agents for Gymnasium too.
- [Searching for rules](../search.md) covers several tasks, checkpoints and clusters, and tells how
  the result of a long search fares on tasks that it never met. That rule is `rules.evolved`.
- [Rules](../rules.md) shows how to write an optimizer yourself, which a search can then start from.
"""
