"""Train a small PyTorch network to tell three waveforms apart, and export it to the folder that is named."""

import math
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

SAMPLES = 128
STEPS = 300


def make_waves(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy waves of two to five periods, and the class of each: sine, square or sawtooth."""
    periods = 2 + 3 * torch.rand(count, 1)
    phase = (periods * torch.arange(SAMPLES) / SAMPLES + torch.rand(count, 1)) % 1
    shapes = torch.stack([torch.sin(2 * math.pi * phase), torch.sign(0.5 - phase), 2 * phase - 1])
    classes = torch.randint(3, (count,))
    waves = shapes[classes, torch.arange(count)] + 0.05 * torch.randn(count, SAMPLES)
    return waves.reshape(count, 1, SAMPLES), classes


def train() -> nn.Module:
    network = nn.Sequential(
        nn.Conv1d(1, 16, 7, stride=2),
        nn.ReLU(),
        nn.Conv1d(16, 16, 5, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Linear(16, 3),
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    for _ in range(STEPS):
        waves, classes = make_waves(32)
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(waves), classes).backward()
        optimizer.step()
    return nn.Sequential(network, nn.Softmax(dim=1))


def main() -> None:
    torch.manual_seed(0)
    model = train()
    folder = Path(sys.argv[1])
    (folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    example, _ = make_waves(4)

    model.eval()
    torch.onnx.export(
        model,
        (example,),
        str(folder / "model.onnx"),
        input_names=["waves"],
        output_names=["probabilities"],
        dynamic_axes={"waves": {0: "batch"}, "probabilities": {0: "batch"}},
    )
    np.save(folder / "test_data_set_0/input_0.npy", example.numpy())
    np.save(folder / "test_data_set_0/output_0.npy", model(example).detach().numpy())


if __name__ == "__main__":
    main()
