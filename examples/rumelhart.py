"""Rumelhart's semantic network: coarse categories separate before fine ones.

The network learns to complete propositions such as "canary can ...". Its representations of the
items start alike. They part plants from animals first, then birds from fish and trees from flowers,
and a robin from a canary last (Rumelhart and Todd, 1993; Rogers and McClelland, 2004). One sweep
trains it from 100 seeds, and a probe records the representations as it goes.
"""

import argparse
import itertools

import numpy as np
from matplotlib import pyplot

import ranvier as rv

RELATIONS = ("isa", "is", "can", "has")

# What is true of each category is true of everything below it.
FACTS = {
    "living thing": {"is": ["living"], "can": ["grow"]},
    "plant": {"has": ["roots"]},
    "animal": {"can": ["move"], "has": ["skin"]},
    "tree": {"is": ["big"], "has": ["bark", "branches"]},
    "flower": {"is": ["pretty"], "has": ["petals", "leaves"]},
    "bird": {"can": ["fly"], "has": ["wings", "feathers"]},
    "fish": {"can": ["swim"], "has": ["scales", "gills"]},
    "pine": {"is": ["green"]},
    "oak": {"has": ["leaves"]},
    "rose": {"is": ["red"]},
    "daisy": {"is": ["yellow"]},
    "robin": {"is": ["red"]},
    "canary": {"is": ["yellow"], "can": ["sing"]},
    "sunfish": {"is": ["yellow"]},
    "salmon": {"is": ["red"]},
}
TAXONOMY = {
    "plant": {"tree": ["pine", "oak"], "flower": ["rose", "daisy"]},
    "animal": {"bird": ["robin", "canary"], "fish": ["sunfish", "salmon"]},
}
LINEAGES = [
    ("living thing", kingdom, group, item)
    for kingdom, groups in TAXONOMY.items()
    for group, items in groups.items()
    for item in items
]
ITEMS = [lineage[-1] for lineage in LINEAGES]
LEVELS = ("plant or animal", "tree or flower, bird or fish", "pine or oak, robin or canary, ...")


def propositions():
    """One-hot items and relations, and the attributes that complete each pair."""
    completions = [
        lineage if relation == "isa" else [a for c in lineage for a in FACTS[c].get(relation, ())]
        for lineage, relation in itertools.product(LINEAGES, RELATIONS)
    ]
    attributes = sorted({attribute for completion in completions for attribute in completion})
    items = np.repeat(np.eye(len(ITEMS)), len(RELATIONS), axis=0)
    relations = np.tile(np.eye(len(RELATIONS)), (len(ITEMS), 1))
    return items, relations, np.array([np.isin(attributes, true) for true in completions], float)


def network(attributes):
    def layer(name, width, function=rv.Linear):
        return rv.TransferMechanism(input_shapes=width, function=function, name=name)

    # Only from small weights do the distinctions emerge one after another.
    small = rv.RandomMatrix(center=0, range=0.2)
    item, relation = layer("item", len(ITEMS)), layer("relation", len(RELATIONS))
    representation, hidden = (
        layer("representation", 8, rv.Logistic),
        layer("hidden", 15, rv.Logistic),
    )
    attribute = layer("attribute", attributes, rv.Logistic(bias=-2))
    pathways = [
        [item, small, representation, small, hidden, small, attribute],
        [relation, small, hidden],
    ]
    return rv.AutodiffComposition(pathways, loss_spec=rv.Loss.SSE, learning_rate=0.05)


def separation(patterns, level):
    """The mean distance between the two sides of the distinctions at a level of the taxonomy.

    The last two axes of the patterns are the items and the units.
    """
    *lead, _, units = patterns.shape
    sides = patterns.reshape(*lead, 2**level, 2, -1, units).mean(-2)
    return np.linalg.norm(sides[..., 0, :] - sides[..., 1, :], axis=-1).mean(-1)


def right_attributes(output, target):
    return np.mean((output > 0.5) == target)


def plot(epochs, patterns, distances, path):
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
    for level, by_seed in zip(LEVELS, distances, strict=True):
        left.plot(epochs, by_seed.mean(0), label=level)
        left.fill_between(epochs, *np.quantile(by_seed, (0.05, 0.95), axis=0), alpha=0.2)
    left.set(xlabel="epoch", ylabel="distance between representations")
    left.set(title=f"Coarse before fine: mean and middle 90% of {len(patterns)} seeds")
    left.set_ylim(0, 1.25 * distances.max())
    left.legend(frameon=False, loc="upper left")
    centred = patterns[0] - patterns[0].mean(1, keepdims=True)
    components = np.linalg.svd(centred[-1])[2][:2]
    for position, (x, y) in enumerate((centred @ components.T).transpose(1, 2, 0)):
        colour = f"C{position // 2 + 3}"
        right.plot(x, y, color=colour, marker="o", markevery=[-1])
        right.annotate(ITEMS[position], (x[-1], y[-1]), (5, 5), textcoords="offset points")
    right.set(xlabel="first principal component", ylabel="second", title="Paths for one seed")
    right.margins(0.12)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)
    pyplot.close(figure)


def main(path="rumelhart.png", epochs=3000, seeds=100):
    """Train and plot. Gives distances of (levels, seeds, checks), and each seed's accuracy."""
    items, relations, targets = propositions()
    data = {"inputs": {"item": items, "relation": relations}, "targets": targets}
    runs = network(targets.shape[1]).sweep(
        data,
        seeds=range(seeds),
        epochs=epochs,
        randomize_minibatches=True,
        validation=data,
        metrics={"accuracy": right_attributes},
        # No relation affects the pattern that an item evokes.
        probes={"items": ("representation", {"item": np.eye(len(ITEMS))})},
        check_every=max(1, epochs // 100),
        retain_torch_losses=None,
    )
    times, patterns = runs.curves["epoch"][0], runs.curves["items"]
    distances = np.array([separation(patterns, level) for level in range(len(LEVELS))])
    for level, curve in zip(LEVELS, distances.mean(1), strict=True):
        halfway = times[np.argmax(curve > curve[-1] / 2)]
        print(f"{level}: half of the final distance at epoch {halfway:g}")
    accuracy = runs.curves["validation_accuracy"][:, -1]
    print(f"{accuracy.mean():.1%} of the attributes are right")
    plot(times, patterns, distances, path)
    return distances, accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default="rumelhart.png", help="where the plot goes")
    parser.add_argument("--epochs", type=int, default=3000)
    parser.add_argument("--seeds", type=int, default=100)
    main(**vars(parser.parse_args()))
