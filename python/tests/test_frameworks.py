"""The drop-ins under the libraries that drive an optimizer, each beside PyTorch's default one."""

import copy
import math

import accelerate
import lightning
import pytest
import torch
from common import assert_alike, give_gradients, params_of, tensors, twins

from wgfuse import optim

pytestmark = pytest.mark.filterwarnings("ignore")


class Regression(lightning.LightningModule):
    def __init__(self, module, clips_itself, fused):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(4, 1)
        self.module, self.clips_itself, self.fused = module, clips_itself, fused

    def training_step(self, batch, _):
        return (self.layer(batch).float() - 1).square().mean()

    def on_before_optimizer_step(self, _):
        if self.clips_itself:
            torch.nn.utils.clip_grad_norm_(self.parameters(), 0.5)

    def configure_optimizers(self):
        return self.module.SGD(self.parameters(), lr=0.1, fused=self.fused)


@pytest.mark.parametrize(
    ("precision", "clips_itself", "fused"),
    [("16-mixed", True, None), ("16-mixed", False, True), ("bf16-mixed", False, None)],
)
def test_lightning_clips_unscaled_gradients(precision, clips_itself, fused):
    models = [Regression(optim, clips_itself, fused), Regression(torch.optim, clips_itself, None)]
    start = copy.deepcopy(models[0].layer.weight)
    for model in models:
        scaler = torch.amp.GradScaler("cpu", 1024) if precision == "16-mixed" else None
        trainer = lightning.Trainer(
            accelerator="cpu",
            plugins=lightning.pytorch.plugins.MixedPrecision(precision, "cpu", scaler),
            gradient_clip_val=None if clips_itself else 0.5,
            max_epochs=1,
            barebones=True,
        )
        trainer.fit(model, torch.utils.data.DataLoader(tensors((20, 4))[0].detach(), 4))
    assert (models[0].layer.weight - start).abs().max() > 0.01
    torch.testing.assert_close(*(list(model.parameters()) for model in models))


def test_an_overflow_under_accelerate_holds_the_schedule():
    pair = twins("AdamW", tensors((9,)), lr=0.1)
    for optimizer in pair:
        accelerator = accelerate.Accelerator(cpu=True)
        # It makes a scaler only on a GPU.
        accelerator.scaler = torch.amp.GradScaler("cpu")
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        prepared, schedule = accelerator.prepare(optimizer, schedule)
        for factor in 1, math.inf, 1:
            accelerator.backward(factor * params_of(optimizer)[0].square().sum())
            prepared.step(), schedule.step(), prepared.zero_grad()
        assert optimizer.param_groups[0]["lr"] == 0.025
    assert_alike(*pair)


@pytest.mark.parametrize("name", ["AdamW", "SGD"])
def test_a_compiled_step_steps(name):
    ours, theirs = twins(name, tensors((8, 4), (8,), (6, 8), (6,), (3, 6), (3,)), lr=0.1)
    step = torch.compile(lambda: ours.step())
    for seed in range(3):
        give_gradients(ours, seed), give_gradients(theirs, seed)
        step(), theirs.step()
        # As Dynamo does to the groups of CUDA tensors.
        ours.param_groups[0]["capturable"] = True
    assert_alike(ours, theirs)
