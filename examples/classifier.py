"""Train a basis, its threshold and a linear classifier together in PyTorch, through the network's steady state."""

import argparse

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

import slca_sim as slca
from slca_sim.torch import SLCA

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=8, help="passes over the training digits (default: 8)")
parser.add_argument("--frozen", action="store_true", help="leave the basis as noise, and train only the classifier")
args = parser.parse_args()

torch.manual_seed(0)
x, labels = map(torch.as_tensor, slca.load_data("digits", labels=True))
held_out, training = torch.randperm(5000).split([1000, 4000])

noise = np.random.default_rng(0).standard_normal((64, 4, 28, 28), np.float32) / 28
coder = SLCA(slca.Layer(noise, lam=0.5), trainable=not args.frozen)
readout = torch.nn.Linear(64, 10)
optimiser = torch.optim.Adam([{"params": coder.parameters(), "lr": 0.002}, {"params": readout.parameters()}], lr=0.02)


def scores(images: torch.Tensor) -> torch.Tensor:
    return readout(coder(images).norm(dim=-1))  # from each group's amplitude


loader = DataLoader(TensorDataset(x[training], labels[training]), batch_size=100, shuffle=True)
for _ in range(args.epochs):
    for images, truth in loader:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(scores(images), truth).backward()
        optimiser.step()
        coder.project()

with torch.no_grad():
    accuracy = (scores(x[held_out]).argmax(dim=1) == labels[held_out]).float().mean()
print(f"Held-out digits: {accuracy:.1%} right")
