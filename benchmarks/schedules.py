"""Time what a cosine schedule, and clipping, add to a step of training."""

from functools import partial

import harness
from training import epochs_for
from workloads import Workload, composition

WORKLOADS = (
    Workload((2, 10, 1)),
    Workload((64, 32, 10)),
    Workload((784, 128, 10)),
    Workload((64, 32, 10), batch=16, optimizer="adam", dtype="float32"),
)
OPTIONS = {"constant rate": {}, "cosine": {"schedule": "cosine"}, "clipping": {"max_grad_norm": 1}}


def trainer(work, options):
    net, data, _ = composition(work, dtype=work.dtype)

    def train(epochs):
        net.learn(**data, epochs=epochs, minibatch_size=work.batch, **options)
        net.reset(clear_results=True)

    return train


def main():
    for work in WORKLOADS:
        trainers = {name: trainer(work, options) for name, options in OPTIONS.items()}
        epochs = epochs_for(trainers["constant rate"])
        contenders = {
            name: (partial(train, epochs), epochs * work.steps) for name, train in trainers.items()
        }
        harness.report(f"{work}: one step", harness.race(contenders, 21), "constant rate")


if __name__ == "__main__":
    main()
