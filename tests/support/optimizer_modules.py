"""Optimizers in learning-to-learn's convention, written in the many ways that people write them."""

import math
from typing import Optional

import torch
from torch import Tensor, nn

Named = list[tuple[str, Tensor]]


def slopes_of(loss: Tensor, named: Named, again: bool = False) -> list[Tensor]:
    found = torch.autograd.grad([loss], [pair[1] for pair in named], None, again, again, True)
    slopes: list[Tensor] = []
    for at, slope in enumerate(found):
        if slope is not None:
            slopes.append(slope)
        else:
            slopes.append(torch.zeros_like(named[at][1]))
    return slopes


class Base(nn.Module):
    """Has two dicts of state, a counter and a rate, of which an export keeps those in use."""

    m: dict[str, Tensor]
    v: dict[str, Tensor]

    def __init__(self):
        super().__init__()
        self.m, self.v, self.t, self.lr = {}, {}, 0, 0.125


class Trusting(Base):
    """Calls a method and ``torch.norm``, and branches on tensors."""

    def smoothed(self, old: Tensor, new: Tensor) -> Tensor:
        return 0.8 * old + (1 - 0.8) * new

    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        moved: dict[str, Tensor] = {}
        for (name, w), g in zip(named, slopes_of(loss, named)):  # noqa: B905
            self.m[name] = self.smoothed(self.m.get(name, torch.zeros_like(w)), g)
            size, length = torch.norm(w), torch.norm(self.m[name], p=2)
            if size > 2 and length > 0:
                trust = size / length
            else:
                trust = torch.tensor(0.1, dtype=w.dtype, device=w.device)
            moved[name] = w - self.lr * trust * self.m[name]
        return moved


class Backtracking(Base):
    """Starts its state from other values than zero, and reads both losses."""

    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        is_worse = loss.item() > prev_loss.item()
        moved: dict[str, Tensor] = {}
        for (name, w), g in zip(named, slopes_of(loss, named)):  # noqa: B905
            if name not in self.m:
                self.m[name] = torch.full_like(w, 0.3)
                self.v[name] = torch.ones_like(w)
            turned = g * self.v[name] < 0
            stride = torch.where(turned, self.m[name] * 0.5, torch.clamp(self.m[name] * 1.3, max=1))
            change = -stride * torch.sign(g)
            if is_worse:
                change = torch.where(turned, torch.zeros_like(w), change)
            self.m[name], self.v[name] = stride, g
            moved[name] = w + change
        return moved


class Rectified(Base):
    """Branches on numbers that follow from the step, and syncs with slow weights."""

    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        self.t += 1
        fade = 0.9**self.t
        moved: dict[str, Tensor] = {}
        for (name, w), g in zip(named, slopes_of(loss, named)):  # noqa: B905
            if name not in self.m:
                self.m[name] = w.detach().clone()
                self.v[name] = torch.zeros(w.shape, dtype=w.dtype, device=w.device)
            self.v[name] = 0.9 * self.v[name] + 0.1 * g.pow(2)
            if 2 * self.t * (1 - fade) > 3:
                moved[name] = w - self.lr * math.sqrt(1 - fade) * g / (self.v[name].sqrt() + 1e-6)
            else:
                moved[name] = w - self.lr * g
            if self.t % 4 == 0:
                self.m[name] = self.m[name] + 0.5 * (moved[name] - self.m[name])
                moved[name] = self.m[name].clone()
        return moved


class FirstGradient(Base):
    """Treats the first step apart, and changes its rate late."""

    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        self.t += 1
        if self.t > 5:
            self.lr *= 0.9
        moved: dict[str, Tensor] = {}
        for (name, w), g in zip(named, slopes_of(loss, named)):  # noqa: B905
            if name in self.m:
                self.m[name] = 0.7 * self.m[name] + g
            else:
                self.m[name] = 2 * g
            moved[name] = w - self.lr * self.m[name]
        return moved


class Sparse(Base):
    """Writes through masks, and keeps its state under made-up keys."""

    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        moved: dict[str, Tensor] = {}
        for (name, w), g in zip(named, slopes_of(loss, named)):  # noqa: B905
            key = name + "_sum"
            if key not in self.m:
                self.m[key] = torch.zeros_like(w)
            self.m[key] = self.m[key] + g
            total, new = self.m[key], w.detach().clone()
            large = total.abs() > 0.2
            new[large] = w[large] - self.lr * total[large] / g.flatten().norm()
            if not bool(torch.isfinite(new).all()):
                new = w
            moved[name] = new
        return moved


class InPlace(nn.Module):
    """Keeps its state in a list and in a submodule, and changes tensors in place."""

    squares: list[Tensor]
    best: Optional[Tensor]  # noqa: UP045

    def __init__(self):
        super().__init__()
        self.squares, self.best, self.betas, self.clock = [], None, (0.5, 0.9), Clock()

    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        best, rate = self.best, self.clock()
        best = loss.detach() if best is None else torch.minimum(best, loss.detach())
        self.best = best
        if len(self.squares) == 0:
            self.squares = [torch.ones_like(w) for _, w in named]
        moved: dict[str, Tensor] = {}
        for at, g in enumerate(slopes_of(loss, named)):
            self.squares[at].mul_(self.betas[1]).addcmul_(g, g, value=self.betas[0])
            if self.clock.ticks % 2 == 1:
                g *= 0.5
            size = torch.maximum(self.squares[at].mean(), best.sum()).reciprocal()
            moved[named[at][0]] = named[at][1] - rate * size * g / math.sqrt(g.numel())
        return moved


class Clock(nn.Module):
    def __init__(self):
        super().__init__()
        self.ticks = 0

    def forward(self) -> float:
        self.ticks += 1
        return 1 / (3 + self.ticks)


class Factored(Base):
    """Keeps statistics of rows, and fails for a parameter with no axes or with many."""

    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        moved: dict[str, Tensor] = {}
        for (name, w), g in zip(named, slopes_of(loss, named)):  # noqa: B905
            if w.dim() > 2:
                raise ValueError("a parameter has too many axes")
            if w.dim() != 1:
                if name not in self.v:
                    self.v[name] = torch.zeros(w.size(0), dtype=w.dtype, device=w.device)
                self.v[name] = 0.9 * self.v[name] + (g * g).mean(dim=1)
                g = (g / (self.v[name].unsqueeze(1).sqrt() + 1)).reshape_as(w)
            moved[name] = w - self.lr * g
        return moved


class Curved(Base):
    """Estimates curvature with random signs and a second derivative."""

    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        moved: dict[str, Tensor] = {}
        for (name, w), g in zip(named, slopes_of(loss, named, True)):  # noqa: B905
            signs = torch.randint(0, 2, w.shape, device=w.device).to(w.dtype) * 2 - 1
            bend = torch.autograd.grad([torch.sum(g * signs)], [w], retain_graph=True)[0]
            assert bend is not None
            moved[name] = w - self.lr * g / ((bend * signs).abs() + 0.5)
        return moved


class Noisy(Base):
    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        return {name: w + 0.01 * torch.randn_like(w) for name, w in named}


class GlobalClip(Base):
    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        slopes, total = slopes_of(loss, named), torch.zeros_like(loss)
        for g in slopes:
            total = total + (g * g).sum()
        return {name: w - slopes[at] / (1 + total.sqrt()) for at, (name, w) in enumerate(named)}


class ByName(Base):
    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        return {name: w * (1.0 if name == "bias" else 0.9) for name, w in named}


class ByDepth(Base):
    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        return {name: w * (0.5 if at == 7 else 0.9) for at, (name, w) in enumerate(named)}


class CountsParameters(Base):
    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        count = 0
        for _ in named:
            count += 1
        return {name: w * (1 - 0.1 / count) for name, w in named}


class Halving(Base):
    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        moved: dict[str, Tensor] = {}
        for (name, w), g in zip(named, slopes_of(loss, named)):  # noqa: B905
            while bool(g.norm() > 0.1):
                g = g / 2
            moved[name] = w - g
        return moved


LIFTABLE = (Trusting, Backtracking, Rectified, FirstGradient, Sparse, InPlace)
UNLIFTABLE = {
    Factored: r"ndim 0.*aten::zeros.* not shaped like the parameter",
    Noisy: r"aten::randn_like.* draws random numbers",
    GlobalClip: r"aten::add.* combines several parameters",
    ByName: r"aten::eq.* treats parameters by their names",
    ByDepth: r"aten::eq.* the number or the order of the parameters",
    CountsParameters: "depends on the number or the order of the parameters",
    Halving: r"prim::Loop.* trips that depends on the data",
}
