"""The two networks of Chang et al., J Med Internet Res 23(8):e27235: markers in, the tumour's later position out."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from tidaltrack.trainer.motion.published.examples import WINDOW

TCN_LAYERS = 5
TCN_WIDTH, LSTM_WIDTH = 16, 32  # the paper gives neither


class _Block(nn.Module):
    def __init__(self, inputs: int, filter_size: int, dilation: int, residual: bool) -> None:
        super().__init__()
        # Taps further back than the window would only ever multiply the padding.
        taps = min(filter_size, (WINDOW - 1) // dilation + 1)
        layers: list[nn.Module] = []
        for width in (inputs, TCN_WIDTH):
            causal = nn.ZeroPad1d(((taps - 1) * dilation, 0))
            layers += [causal, nn.Conv1d(width, TCN_WIDTH, taps, dilation=dilation), nn.ReLU()]
        self.branch = nn.Sequential(*layers)
        self.shortcut: nn.Module | None = None
        if residual:
            self.shortcut = nn.Identity() if inputs == TCN_WIDTH else nn.Conv1d(inputs, TCN_WIDTH, 1)

    def forward(self, signal: Tensor) -> Tensor:
        branch: Tensor = self.branch(signal)
        return branch if self.shortcut is None else nn.functional.relu(branch + self.shortcut(signal))


class Tcn(nn.Module):
    def __init__(self, channels: int, filter_size: int = 9, residual: bool = True) -> None:
        super().__init__()
        widths = [channels] + [TCN_WIDTH] * (TCN_LAYERS - 1)
        self.blocks = nn.Sequential(*(_Block(width, filter_size, 2**n, residual) for n, width in enumerate(widths)))
        self.head = nn.Linear(TCN_WIDTH, 3)

    def forward(self, markers: Tensor) -> Tensor:
        position: Tensor = self.head(self.blocks(markers)[:, :, -1])
        return position


class Lstm(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.LSTM(channels, LSTM_WIDTH, num_layers=2, batch_first=True)
        self.head = nn.Linear(LSTM_WIDTH, 3)

    def forward(self, markers: Tensor) -> Tensor:
        position: Tensor = self.head(self.layers(markers.transpose(1, 2))[0][:, -1])
        return position


@dataclass(frozen=True)
class Design:
    build: Callable[[int], nn.Module]  # from the number of channels; it reads [batch, channel, window]
    window: int
    learning_rate: float


TCN = Design(Tcn, WINDOW, 0.001)
LSTM = Design(Lstm, 20, 0.01)
