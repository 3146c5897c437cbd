import copy
import pickle

import pytest
import torch
from common import assert_alike, assert_same, muon_in_f32, params_of, tensors, train

from wgfuse import optim

SHAPES = (12, 40), (40, 12), (9, 9)


def mixed(params, **settings):
    groups = [{"params": params[:-1]}, {"params": params[-1:], "use_muon": False, "lr": 0.01}]
    return optim.Muon(groups, lr=0.02, **settings)


def test_its_state_goes_to_and_from_pytorchs():
    ours, theirs = optim.Muon(tensors(*SHAPES), 0.02), torch.optim.Muon(tensors(*SHAPES), 0.02)
    with muon_in_f32():
        train(ours, theirs)
        saved = copy.deepcopy([ours.state_dict(), theirs.state_dict()])
        assert saved[0]["param_groups"] == saved[1]["param_groups"]
        torch.testing.assert_close(saved[0]["state"], saved[1]["state"])
        ours.load_state_dict(saved[1]), theirs.load_state_dict(saved[0])
        train(ours, theirs, steps=range(4, 8))
    assert_alike(ours, theirs, 1e-5)


def test_one_norm_clips_muon_and_adamw():
    ours, params = mixed(tensors(*SHAPES, (7,)), max_grad_norm=1), tensors(*SHAPES, (7,))
    parts = (
        torch.optim.Muon(params[:-1], 0.02),
        torch.optim.AdamW(params[-1:], 0.01, weight_decay=0.1),
    )
    for step in range(3):
        train(ours, steps=[step])
        for param, other in zip(params, params_of(ours)):
            param.grad = other.grad.clone()
        assert ours.grad_norm == pytest.approx(torch.nn.utils.clip_grad_norm_(params, 1).item())
        with muon_in_f32():
            parts[0].step(), parts[1].step()
    torch.testing.assert_close(params_of(ours), params, atol=1e-5, rtol=0)


@pytest.mark.parametrize("rank", ["flatten", "batch"])
def test_any_layout_and_rank_gives_what_plain_matrices_do(rank):
    (kernel,), (matrix,) = tensors((6, 4, 3, 3)), tensors((5, 8))
    plain = [kernel.flatten(1)] if rank == "flatten" else list(kernel.flatten(0, 1))
    plain = [each.detach().clone() for each in (*plain, matrix)]
    odd = [kernel.detach().to(memory_format=torch.channels_last), matrix.detach().T.contiguous().T]
    for param in plain + odd:
        param.grad = param.sin()
    optim.Muon(plain, 0.1).step(), optim.Muon(odd, 0.1, higher_rank=rank).step()
    assert torch.equal(*(torch.cat([p.flatten() for p in each]) for each in (plain, odd)))


@pytest.mark.parametrize("precision", ["f32", "bf16", "int8"])
def test_it_resumes_from_a_state_a_pickle_and_a_checkpoint(precision, tmp_path):
    def start(seed):
        params = tensors((64, 70), (2, 3, 4), (7,), seed=seed, dtype=torch.bfloat16)
        listed = {"ns_steps": 2, "ns_coefficients": [(3, -4, 2), (2, -1.5, 0.5)]}
        own = {"higher_rank": "batch", "state_precision": precision, "ema_decay": 0.5}
        return dict(zip("abc", params)), mixed(params, **listed, **own)

    (model, whole), (other, from_file), (third, from_state) = map(start, range(3))
    train(whole)
    optim.save_checkpoint(tmp_path / "run", model, whole)
    optim.load_checkpoint(tmp_path / "run", other, from_file)
    from_state.load_state_dict(whole.state_dict())
    for name, param in third.items():
        param.data.copy_(model[name])
    copies = from_file, from_state, pickle.loads(pickle.dumps(whole))
    train(whole, *copies, steps=range(4, 7))
    for each in copies:
        assert_same(each, whole)
        with each.ema(), whole.ema():
            assert_same(each, whole)


def test_what_is_no_matrix_is_refused_at_once():
    model = torch.nn.Linear(2, 2)
    with pytest.raises(ValueError, match=r"bias has shape .* use_muon=False"):
        optim.Muon(model.named_parameters())
    muon = optim.Muon([model.weight])
    with pytest.raises(ValueError, match="higher_rank"):
        muon.add_param_group({"params": tensors((2, 2, 2))})
    with pytest.raises(ValueError, match="use_muon"):
        muon.load_state_dict(optim.Muon([{"params": [model.bias], "use_muon": False}]).state_dict())
    assert len(muon.param_groups) == 1


def test_steep_coefficients_stay_accurate_on_a_gradient_of_rank_one():
    triples = [(8.2872, -23.5959, 17.3004), (4.1071, -2.9478, 0.5448), (3.9487, -2.9089, 0.5518)]
    triples += [(3.3184, -2.4885, 0.51), (2.3007, -1.6689, 0.4188)]
    param = torch.zeros(256, 1024)
    param.grad = torch.randn(1024, generator=torch.Generator().manual_seed(0)).repeat(256, 1)
    optim.Muon([param], lr=1, ns_coefficients=triples).step()
    x = param.grad.double() / param.grad.double().norm()
    for a, b, c in triples:
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    assert (param + x).norm() < 0.005 * x.norm()
