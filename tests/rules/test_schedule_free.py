"""A schedule-free rule's weights are its average, and only training sees the gradient's point."""

import numpy as np
import pytest
import torch
from support import optimizers
from support.optimizers import composition, descend, layers, learn, weights, weights_of

import ranvier as rv
from ranvier import rules, search
from ranvier.errors import SettingError

AVERAGE, POINT = 0.2729166666666667, 0.2525
ONE, ZERO = [[1.0]], [[0.0]]


def parabola():
    """A loss of w**2, which half the rate makes the same as w**2 / 2."""
    ends = rv.ProcessingMechanism(), rv.ProcessingMechanism()
    return rv.AutodiffComposition(list(ends), optimizer_type=rules.schedule_free(0.25, 0.9))


def weight(net):
    return net.projections[0].matrix.base.item()


def test_every_reader_sees_the_average_and_training_goes_on(mode, tmp_path):
    net, whole, other = parabola(), parabola(), parabola()
    options = {"validation": (ONE, ZERO), "restore_best": True, "execution_mode": mode}
    net.learn(ONE, ZERO, epochs=3, **options)
    other.load(net.save(tmp_path / "weights.pnl"))
    seen = [weight(net), weight(other), net.run(ONE).item(), net.predict(ONE).item()]
    seen += [next(net.to_torch().parameters()).item(), net.score(ONE, ZERO)["loss"] ** 0.5]
    seen += [net.curves["validation_loss"][-1] ** 0.5]
    np.testing.assert_allclose(seen, AVERAGE, 1e-12)
    net.checkpoint(tmp_path / "net.checkpoint")
    whole.learn(ONE, ZERO, epochs=6, execution_mode=mode)
    for resumed in (net, rv.restore(tmp_path / "net.checkpoint")):
        resumed.learn(ONE, ZERO, epochs=3, execution_mode=mode)
        assert weight(resumed) == weight(whole)
    assert np.ravel(whole.torch_losses)[3] == pytest.approx(POINT**2)


def test_in_torch_eval_shows_the_average_and_train_undoes_it():
    w = torch.ones((), dtype=torch.float64)
    optimizer = rules.schedule_free(0.5, 0.9).optimizer([w])
    for _ in range(3):
        w.grad = w.clone()
        optimizer.step()
    point = w.item()
    optimizer.eval()
    optimizer.eval()
    assert (point, w.item()) == pytest.approx((POINT, AVERAGE))
    resumed = rules.schedule_free(0.5, 0.9).optimizer([w])
    resumed.load_state_dict(optimizer.state_dict())
    with pytest.raises(SettingError, match=r"call train\(\)"):
        resumed.step()
    resumed.train()
    assert w.item() == point


class FromPaper(torch.optim.Optimizer):
    """Algorithm 1 of Defazio and others, with its three sequences written out."""

    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.points = self.param_groups[0]["params"]
        self.x, self.z = ([y.detach().clone() for y in self.points] for _ in range(2))
        self.v, self.rates = [torch.zeros_like(x) for x in self.x], []

    def step(self):
        step = len(self.rates) + 1
        self.rates.append(rate := 0.05 * min(1, step / 3))
        share = rate**2 / np.square(self.rates).sum()
        for y, x, z, v in zip(self.points, self.x, self.z, self.v, strict=True):
            v.lerp_(y.grad**2, 0.001)
            z -= rate * (y.grad / ((v / (1 - 0.999**step)).sqrt() + 1e-8) + 0.1 * y.data)
            y.data = z.lerp(x.lerp_(z, share), 0.9)


def test_schedule_free_adamw_is_the_papers_in_every_driver():
    rule = rules.schedule_free(0.05, weight_decay=0.1, warmup_steps=3, base="adamw")
    model, net, reference = layers(), composition(rule), layers()
    descend(reference, paper := FromPaper(reference.parameters()), 9)
    wanted = np.concatenate([x.numpy().T.ravel() for x in paper.x])
    descend(model, optimizer := rule.optimizer(model), 9)
    optimizer.eval()
    data = optimizers.INPUTS, optimizers.TARGETS
    runs = net.sweep(*data, steps=9, minibatch_size=optimizers.BATCH, learning_rate=[0.01, 0.05])
    for found in (weights_of(model), learn(net, 9), weights(runs[1])):
        np.testing.assert_allclose(found, wanted, atol=1e-10, rtol=0)
    (score,) = search.evaluate([rule], optimizers.task())
    assert score == pytest.approx(net.score(*data)["loss"], abs=1e-10)


def test_what_would_have_no_effect_is_refused():
    with pytest.raises(SettingError, match='base="adamw"'):
        rules.schedule_free(beta2=0.99)
    with pytest.raises(SettingError, match="an average already"):
        rules.lookahead("schedule_free")
