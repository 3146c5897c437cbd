"""Ranks on one machine, over gloo. Starting them is slow, so many checks share a start."""

import copy
import datetime
import math
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

import wgfuse
from wgfuse import optim
from wgfuse.distributed import ShardedDictionary

OPTIMIZERS = {
    "clipped": (optim.AdamW, {"lr": 0.01, "max_grad_norm": 0.05, "eps": 0.01}),
    "lamb": (optim.Lamb, {"lr": 0.01, "max_grad_norm": 0.05, "max_trust_ratio": 1.0}),
    "sgd": (optim.SGD, {"lr": 0.1, "momentum": 0.9}),
}


def on_ranks(count, folder, *checks):
    torch.multiprocessing.spawn(start, (count, folder, checks), count)


def start(rank, count, folder, checks):
    torch.set_num_threads(1)
    store = f"file://{folder}/store{count}"
    dist.init_process_group("gloo", store, datetime.timedelta(seconds=120), count, rank)
    for check in checks:
        check(folder)
    dist.barrier()
    dist.destroy_process_group()


def new_model():
    """The last layer has one row, so under FSDP2 all ranks but one have an empty shard of it."""
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh(), torch.nn.Linear(7, 1))


def train(model, optimizer, steps, is_shared=True):
    for step in steps:
        batch = torch.randn(6, 5, generator=torch.Generator().manual_seed(step))
        batch = batch.chunk(dist.get_world_size())[dist.get_rank()] if is_shared else batch
        optimizer.zero_grad()
        (model(batch) - batch[:, :1]).square().mean().backward()
        optimizer.step()


def wrapped(how, name):
    model, (cls, settings) = new_model(), OPTIMIZERS[name]
    if how == "fsdp":
        fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    else:
        model = DistributedDataParallel(model)
    if how == "zero":
        return model, ZeroRedundancyOptimizer(model.parameters(), cls, **settings)
    return model, cls(model.parameters(), **settings)


def assert_is_one_process(model, name, steps):
    alone, (cls, settings) = new_model(), OPTIMIZERS[name]
    train(alone, cls(alone.parameters(), **settings), range(steps), is_shared=False)
    whole = [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]
    torch.testing.assert_close(whole, list(alone.parameters()), rtol=1e-5, atol=1e-6)


def train_and_save(folder):
    for how in "ddp", "zero", "fsdp":
        for name in OPTIMIZERS:
            model, optimizer = wrapped(how, name)
            train(model, optimizer, range(3))
            assert_is_one_process(model, name, 3)
            if how != "zero":
                dcp.save(
                    dict(zip("mo", get_state_dict(model, optimizer))),
                    checkpoint_id=folder / how / name,
                )
                continue
            optimizer.consolidate_state_dict()
            if dist.get_rank() == 0:
                torch.save([model.state_dict(), optimizer.state_dict()], folder / name)


def resume(folder):
    for how in "ddp", "zero", "fsdp":
        for name in OPTIMIZERS:
            model, optimizer = wrapped(how, name)
            if how == "zero":
                weights, state = torch.load(folder / name)
                model.load_state_dict(weights), optimizer.load_state_dict(state)
            else:
                dcp.load(
                    state := dict(zip("mo", get_state_dict(model, optimizer))),
                    checkpoint_id=folder / how / name,
                )
                set_state_dict(
                    model, optimizer, model_state_dict=state["m"], optim_state_dict=state["o"]
                )
            train(model, optimizer, range(3, 6))
            assert_is_one_process(model, name, 6)


def compact_state_is_sharded(_):
    for precision in "bf16", "int8":
        # One rank's shard is large enough for int8, and the other's is not.
        model = torch.nn.Linear(5, 1639)
        fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
        adam = optim.Adam(model.parameters(), state_precision=precision)
        train(model, adam, range(2))
        saved = copy.deepcopy(adam.state_dict())
        assert saved["state"][0]["exp_avg"].full_tensor().shape == (1639, 5)
        adam.load_state_dict(saved)
        assert (
            adam.state[model.weight]["exp_avg"].dtype
            == {"bf16": torch.bfloat16, "int8": [torch.uint8, torch.float32][dist.get_rank()]}[
                precision
            ]
        )
        torch.testing.assert_close(
            adam.state_dict()["state"][0]["exp_avg"].to_local(),
            saved["state"][0]["exp_avg"].to_local(),
        )


def muon_takes_only_whole_matrices(_):
    def muon(model):
        hidden, *rest = model.parameters()
        groups = [{"params": [hidden]}, {"params": rest, "use_muon": False}]
        return optim.Muon(groups, lr=0.02, max_grad_norm=0.05)

    alone, (copies, _), (shards, _) = new_model(), wrapped("ddp", "sgd"), wrapped("fsdp", "sgd")
    train(alone, muon(alone), range(2), is_shared=False)
    train(copies, muon(copies), range(2))
    torch.testing.assert_close(list(copies.parameters()), list(alone.parameters()))
    with pytest.raises(NotImplementedError, match="whole matrices"):
        train(shards, muon(shards), [0])


def zero_shows_no_part_of_an_average(_):
    zero = ZeroRedundancyOptimizer(new_model().parameters(), optim.SGD, ema_decay=0.5)
    with pytest.raises(NotImplementedError, match="consolidate"), zero.optim.ema():
        pass


def a_group_beside_fsdp_is_refused(_):
    model, _ = wrapped("fsdp", "sgd")
    with pytest.raises(ValueError, match="leave it out"):
        optim.SGD(model.parameters(), max_grad_norm=1, process_group=dist.group.WORLD).step()


def ranks_agree_on_the_norm_a_skip_and_a_failure(_):
    rank, weights = dist.get_rank(), torch.zeros(1, requires_grad=True)
    sgd = optim.SGD([weights], lr=1, max_grad_norm=1, process_group=dist.group.WORLD)
    weights.grad = torch.tensor([3.0 + rank])
    sgd = optim.SGD([weights], **copy.deepcopy(sgd).defaults)
    sgd.step()
    assert weights.item() == pytest.approx([-0.6, -0.8][rank])

    before, scaler = weights.clone(), torch.amp.GradScaler("cpu")
    scaler.scale(weights * (math.inf if rank else 1)).backward()
    scaler.step(sgd)
    sgd.param_groups[0]["lr"] = -1 if rank else 1
    with pytest.raises(
        ValueError if rank else RuntimeError, match="lr" if rank else "another rank"
    ):
        sgd.step()
    assert torch.equal(weights, before)


def an_overflow_in_one_shard_skips_them_all(_):
    model, optimizer = wrapped("fsdp", "clipped")
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(model(torch.ones(5)).sum()).backward()
    if dist.get_rank() == 1:
        model[0].weight.grad.to_local().fill_(math.inf)
    scaler.step(optimizer)
    assert_is_one_process(model, "clipped", 0)


def a_zero_that_hides_its_ranks_cannot_clip(_):
    class Changed(ZeroRedundancyOptimizer):
        def _init_local_optimizer(self):
            self._partition_parameters()
            group, self.process_group = self.process_group, None
            super()._init_local_optimizer()
            self.process_group = group

    with pytest.raises(RuntimeError, match="ZeRO"):
        Changed(new_model().parameters(), optim.AdamW, max_grad_norm=1.0)
    unclipped = Changed(new_model().parameters(), optim.AdamW)
    unclipped.param_groups[0]["max_grad_norm"] = 1.0
    with pytest.raises(RuntimeError, match="ZeRO"):
        unclipped.step()


def sums_go_to_a_device_that_the_group_has(_):
    """PyTorch has no card here, so the test ends where the sum is moved to one."""
    weights = torch.zeros(1, requires_grad=True)
    sgd = optim.SGD([weights], max_grad_norm=1, process_group=dist.group.WORLD)
    with (
        mock.patch.object(dist, "get_backend", return_value="undefined"),
        mock.patch.object(dist, "get_backend_config", return_value="cuda:nccl"),
        mock.patch.object(torch.Tensor, "to", side_effect=LookupError) as move,
        pytest.raises(LookupError),
    ):
        sgd.step()
    move.assert_called_once_with("cuda")


def shards_equal_the_whole(_):
    rank, random = dist.get_rank(), np.random.default_rng(0)
    atoms, rows = random.integers(-2, 3, (2300, 16)), random.integers(-2, 3, (9, 16))
    mine = np.split(atoms, [1100, 1100][: dist.get_world_size() - 1])[rank]
    flags, exclude = random.random(2300) < 0.3, random.integers(-1, 2300, 9)
    for metric in "dot", "cosine", "distance":
        whole, shard = (
            wgfuse.Dictionary(atoms, metric, "cpu"),
            ShardedDictionary(mine, metric, backend="cpu"),
        )
        exclude[:4] = whole.search(rows[:4], 1)[1][:, 0]
        for arguments in (
            (40,),
            (2400,),
            (40, flags),
            (9, [5, 2299, 1100], exclude),
            (3, None, exclude),
            (5, [range(row, 2300, 9) for row in range(9)], whole.search(rows, 30)[1]),
            (50, None, None, 0.5),
        ):
            np.testing.assert_equal(shard.search(rows, *arguments), whole.search(rows, *arguments))

    ids = random.permutation(2300) << 40
    own = np.split(ids, [1100, 1100][: dist.get_world_size() - 1])[rank]
    whole = wgfuse.Dictionary(atoms, backend="cpu", ids=ids)
    shard = ShardedDictionary(wgfuse.Dictionary(mine, backend="cpu", ids=own))
    for arguments in (40,), (40, flags), (9, ids[::7], whole.search(rows, 30)[1]):
        np.testing.assert_equal(shard.search(rows, *arguments), whole.search(rows, *arguments))


def one_ranks_bad_input_raises_on_all(_):
    rank, atoms = dist.get_rank(), np.eye(4)
    shard = ShardedDictionary(wgfuse.Dictionary(atoms, backend="cpu"))
    for error, text, call in [
        (
            ValueError,
            "differ in their width",
            lambda: ShardedDictionary(np.eye(2 + rank), backend="cpu"),
        ),
        (
            TypeError,
            "real numbers",
            lambda: ShardedDictionary([["a"]] if rank else atoms, backend="cpu"),
        ),
        (ValueError, "width 3", lambda: shard.search(np.ones(3 + rank), 1)),
        (ValueError, "differ in their rows", lambda: shard.search(atoms * rank, 1)),
        (ValueError, "differ in their k", lambda: shard.search(atoms, 1 + rank)),
        (ValueError, "differ in their allow", lambda: shard.search(atoms, 1, [rank])),
        (ValueError, "bools", lambda: shard.search(atoms, 1, [0, 1] * 4)),
        (ValueError, "differ in their allow", lambda: shard.search(atoms, 1, [[rank]] * 4)),
        (IndexError, "8 atoms", lambda: shard.search(atoms, 1, [8 * rank])),
    ]:
        with pytest.raises(error, match=text):
            call()
    assert shard.search(atoms[1], 2)[1].tolist() == [[1, 5]]


def test_two_ranks_and_then_three(tmp_path):
    on_ranks(
        2,
        tmp_path,
        train_and_save,
        compact_state_is_sharded,
        muon_takes_only_whole_matrices,
        zero_shows_no_part_of_an_average,
        a_group_beside_fsdp_is_refused,
        ranks_agree_on_the_norm_a_skip_and_a_failure,
        an_overflow_in_one_shard_skips_them_all,
        a_zero_that_hides_its_ranks_cannot_clip,
        sums_go_to_a_device_that_the_group_has,
        shards_equal_the_whole,
        one_ranks_bad_input_raises_on_all,
    )
    on_ranks(3, tmp_path, resume, shards_equal_the_whole)
