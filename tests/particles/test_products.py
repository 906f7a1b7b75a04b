"""The values of a product, and operators made from functions of tensors."""

import pytest
import torch
from support.particles import Holder, flat, param

from ranvier import particles
from ranvier.errors import SettingError
from ranvier.particles import ParticleModule, binary_lambda_wrapper, unary_lambda_wrapper


def particle():
    made = Holder(a=param(1.0), part=Holder(b=param(2.0, trainable=False)), c=param(3.0))
    made.d = param(4.0)
    made.set_param_config(operational=False, name="c")
    made.set_param_config(operational=False, clone=False, name="d")
    return made


def values(product):
    return {number: parameter.item() for number, parameter in product.params.items()}


def test_params_has_the_values_by_id():
    net = particle()
    ids = [net.get_param_id(p) for p in (net.a, net.part.b, net.c, net.d)]
    assert values(net.product() * 10) == dict(zip(ids, [10, 20, 3, 4], strict=True))
    assert values(net.part.product()) == {ids[1]: 2}
    assert not net.product().params[ids[1]].requires_grad
    assert values(ParticleModule(net.clone()).product()) == values(net.product())


def test_an_edit_of_params_changes_the_product_alone():
    net = particle()
    product = net.product()
    with torch.no_grad():
        product.params[0].add_(5)
    assert (product.module().a.item(), net.a.item()) == (6, 1)
    with pytest.raises(TypeError):
        product.params[0] = param(0.0)


def test_params_follows_a_change_of_structure():
    net = particle()
    product = net.clone().product()
    net.e = param(5.0)
    assert values(product)[net.get_param_id(net.e)] == 5


def test_wrapped_functions_respect_the_settings():
    net = particle()
    squared = net.product().unary_operator(unary_lambda_wrapper(lambda x: x * x + 1))
    result = squared.binary_operator(net.product(), binary_lambda_wrapper(torch.mul)).module()
    assert flat(result) == [2, 3, 4, 10]
    assert result.c is not net.c
    assert result.d is net.d
    assert not result.part.b.requires_grad


def test_a_wrapper_needs_a_function_that_gives_tensors():
    with pytest.raises(SettingError, match="a function of tensors"):
        binary_lambda_wrapper(2)
    with pytest.raises(SettingError, match="the result of fn"):
        particle().product().unary_operator(unary_lambda_wrapper(lambda x: 1))


def test_only_a_part_of_another_particle_warns():
    first = particle()
    first.again = first.part
    Holder(whole=particle(), copy=first.part.clone())
    with pytest.warns(UserWarning, match="'part' of this Holder is already a part") as caught:
        Holder(part=first.part)
    assert len(caught) == 1


def test_what_is_absent_says_what_to_use():
    with pytest.raises(AttributeError, match=r"'pdata'.* from params"):
        _ = particle().product().pdata
    with pytest.raises(AttributeError, match=r"'module_to_product'.*particle\.product"):
        _ = particles.module_to_product


def test_operators_see_the_gradients_that_the_particle_had():
    class Net(particles.NytoModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor([0.0, 1.0, 2.0]))

    net = Net()
    net.weight.square().sum().backward()
    product = net.product()
    net.weight.grad.zero_()
    moved = product.unary_operator(lambda p, _: p - p.grad.mul_(0.25))
    assert moved.module().weight.tolist() == [0, 0.5, 1]
    crossed = moved.binary_operator(product, lambda left, right, _: left + right.grad)
    assert crossed.module().weight.tolist() == [0, 2.5, 5]
