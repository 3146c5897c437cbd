"""GPT-2's embedding, and distilgpt2 through Hugging Face's Trainer. It downloads the models."""

import pydoc_data.topics
import subprocess
import sys

import torch
import transformers

import wgfuse


def losses(folder, make, max_grad_norm):
    transformers.set_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    text = pydoc_data.topics.topics["specialnames"][:20_000]
    sequences = torch.tensor(tokenizer(text, verbose=False).input_ids[: 40 * 32]).view(40, 32)
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=20,
        per_device_train_batch_size=2,
        warmup_steps=3,
        max_grad_norm=max_grad_norm,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    data = [{"input_ids": each, "labels": each} for each in sequences]
    trainer = transformers.Trainer(
        model, arguments, train_dataset=data, optimizers=(make(model.parameters()), None)
    )
    trainer.train()
    return torch.tensor([line["loss"] for line in trainer.state.log_history if "loss" in line])


def test_the_losses_are_pytorchs(tmp_path):
    want = losses(tmp_path, lambda p: torch.optim.AdamW(p, lr=2e-4, foreach=False), 1.0)
    got = losses(tmp_path, lambda p: wgfuse.optim.AdamW(p, lr=2e-4, max_grad_norm=1.0), 0)
    print(f"from {want[0]:.4f} to {want[-1]:.4f}, at most {(got - want).abs().max():.1e} apart")
    assert len(got) == 20 and want[-5:].mean() < want[:5].mean()
    torch.testing.assert_close(got, want, rtol=1e-4, atol=0)


def test_a_search_of_gpt2s_embedding_and_then_fine_tuning_share_a_process():
    script = """
import huggingface_hub, numpy, safetensors, wgfuse
path = huggingface_hub.hf_hub_download("openai-community/gpt2", "model.safetensors")
with safetensors.safe_open(path, "numpy") as file:
    atoms = file.get_tensor("wte.weight")
rows = atoms[::1000]
scores, ids = wgfuse.Dictionary(atoms).search(rows, 10)
# Some tokens tie to within f32's rounding, so this sums as a score is defined: column by column.
exact = sum(numpy.outer(*columns) for columns in zip(rows.T, atoms.T))
assert (ids == numpy.argsort(-exact, kind="stable")[:, :10]).all()
assert (scores == numpy.take_along_axis(exact, ids, 1)).all()

import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
adamw, tokens, losses = wgfuse.optim.AdamW(model.parameters(), 1e-4), torch.tensor(ids[:4]), []
for _ in range(5):
    losses.append(model(tokens, labels=tokens).loss)
    losses[-1].backward(), adamw.step(), adamw.zero_grad()
print("losses", [round(loss.item(), 2) for loss in losses])
assert losses[-1] < losses[0] / 2
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=900)
