"""Time a step of Muon, SOAP and schedule-free SGD, as whole warm calls, beside loops in PyTorch."""

import argparse
import dataclasses
from functools import partial

import harness
import torch
from training import timed
from workloads import Workload, ranvier_trainer

WORKLOADS = [
    Workload((2, 10, 1)),
    Workload((64, 32, 10)),
    Workload((64, 32, 10), 16, dtype="float32"),
]
FUNCTIONS = {"Logistic": torch.sigmoid}


class Soap(torch.optim.Optimizer):
    """SOAP for matrices, with its authors' defaults and LAPACK's decompositions."""

    def __init__(self, weights, lr):
        super().__init__(weights, {"lr": lr})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for w in group["params"]:
            if state := self.state[w]:
                self._move(w, state, group["lr"])
                continue
            squares = [0.05 * w.grad @ w.grad.T, 0.05 * w.grad.T @ w.grad]
            bases = [torch.linalg.eigh(square)[1].flip(1) for square in squares]
            m, v = torch.zeros_like(w), torch.zeros_like(w)
            state.update(step=0, m=m, v=v, squares=squares, bases=bases)

    @staticmethod
    def _move(w, state, rate):
        g, (left, right), squares = w.grad, state["bases"], state["squares"]
        state["step"] += 1
        m, v = state["m"].lerp_(g, 0.05), state["v"].lerp_((left.T @ g @ right).square_(), 0.05)
        turned = (left.T @ m @ right).div_(v.sqrt().add_(1e-8))
        w.addmm_(left @ turned, right.T, alpha=-rate / (1 - 0.95 ** state["step"]) ** 0.5)
        w.mul_(1 - 0.01 * rate)
        squares[0].addmm_(g, g.T, beta=0.95, alpha=0.05)
        squares[1].addmm_(g.T, g, beta=0.95, alpha=0.05)
        for axis, basis in enumerate((left, right) if state["step"] % 10 == 0 else ()):
            images = squares[axis] @ basis
            order = (basis * images).sum(0).argsort(descending=True)
            state["bases"][axis] = torch.linalg.qr(images[:, order])[0]
            state["v"] = state["v"].index_select(axis, order)


class ScheduleFree(torch.optim.Optimizer):
    """Schedule-free SGD at a constant rate. The weights hold the point of the gradient."""

    def __init__(self, weights, lr):
        super().__init__(weights, {"lr": lr})
        self.ahead, self.steps = [w.detach().clone() for w in weights], 0

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        weights, rate = group["params"], group["lr"]
        self.steps += 1
        grads, share = [w.grad for w in weights], 1 / self.steps
        torch._foreach_lerp_(weights, self.ahead, share)
        torch._foreach_add_(weights, grads, alpha=rate * (0.9 * (1 - share) - 1))
        torch._foreach_sub_(self.ahead, grads, alpha=rate)


PEERS = {"muon": torch.optim.Muon, "soap": Soap, "schedule_free": ScheduleFree}


def torch_trainer(work):
    """Torch keeps its matrices as (receiver, sender), which Muon's factor relies on."""
    weights = [torch.tensor(w.T.copy(), requires_grad=True) for w in work.weights]
    optimizer = PEERS[work.optimizer](weights, lr=work.rate)
    inputs, targets = (torch.tensor(x).split(work.batch) for x in (work.inputs, work.targets))

    def train(epochs):
        for _ in range(epochs):
            for x, t in zip(inputs, targets, strict=True):
                optimizer.zero_grad()
                for w in weights:
                    x = torch.sigmoid(torch.nn.functional.linear(x, w))
                torch.nn.functional.mse_loss(x, t).backward()
                optimizer.step()
        if isinstance(optimizer, ScheduleFree):
            pairs = zip(weights, optimizer.ahead, strict=True)
            return [w.detach().lerp(z, 1 - 1 / 0.9).T.numpy() for w, z in pairs]
        return [w.detach().T.numpy() for w in weights]

    return train


def require_same_progress(work):
    """Weights cannot agree, given Muon's bfloat16 and the many bases of a null space in SOAP."""

    def loss(weights):
        matrices = [torch.tensor(w) for w in weights]
        outputs = work.forward(matrices, torch.tensor(work.inputs), FUNCTIONS)
        return (outputs - torch.tensor(work.targets)).square().mean().item()

    gains = [loss(work.weights) - loss(make(work)(1)) for make in (ranvier_trainer, torch_trainer)]
    harness.require_close(f"The fall of PyTorch's loss on {work}", gains[1:], gains[:1], 0.2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--smoke", action="store_true", help="check, and time one epoch once")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.rules:
        for work in (dataclasses.replace(work, optimizer=name) for work in WORKLOADS):
            require_same_progress(work)
            time = partial(timed, work=work, epochs=1 if options.smoke else None)
            contenders = {"ranvier": ranvier_trainer(work), "PyTorch loop": torch_trainer(work)}
            timings = harness.race(
                {key: time(train) for key, train in contenders.items()}, 1 if options.smoke else 7
            )
            harness.report(f"{work}: one step", timings)


if __name__ == "__main__":
    main()
