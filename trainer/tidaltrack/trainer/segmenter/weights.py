"""The weights that a segmenter starts from, which were learned on made-up patients."""

from pathlib import Path
from typing import TypeVar

import torch
from torch import nn

from tidaltrack.runtime.forecast.tcn import load_weights, save_weights

PRETRAINED = Path(__file__).with_name("pretrained.npz")

Network = TypeVar("Network", bound=nn.Module)


def pretrained(network: Network, path: Path = PRETRAINED) -> Network:
    """A gantry's network gets the same weights for every angle."""
    for name, values in load_weights(path).items():
        network.get_parameter(name).data.copy_(torch.from_numpy(values))
    return network


def save_learned(network: nn.Module, path: Path) -> None:
    """Less the fixed filters, and what only a gantry's network uses."""
    learned = {name: each for name, each in network.named_parameters() if each.requires_grad}
    save_weights(path, {name: each.detach().numpy() for name, each in learned.items() if "by_angle" not in name})


def sharing_weights(network: Network, source: nn.Module) -> Network:
    """What either learns, both do. Each keeps its own batch norms' statistics and its own rings."""
    network.load_state_dict(dict(source.named_parameters()), strict=False, assign=True)
    return network
