"""What streamer can be compared with."""

import difflib
from collections.abc import Callable, Iterable
from typing import Any

from streamer.errors import StreamerError
from streamer.evaluation.contenders import baselines, windowed
from streamer.evaluation.contenders.serving import Served, Trainer, reset, starter
from streamer.evaluation.contenders.strategies import Direct, Recursive
from streamer.evaluation.folds import Contender

NETWORKS: dict[str, dict[str, Any]] = {
    "rnn": {"cell": "rnn", "layers": 1},
    "gru": {"cell": "gru", "layers": 1},
    "lstm": {"cell": "lstm", "layers": 1},
    "stacked-lstm": {"cell": "lstm", "layers": 2},
}
"""The contenders that the daemon can serve, with their `network` settings."""

USUAL = ("baselines", "starter", "reset")
_GROUPS = {
    "baselines": ("last-value", "seasonal-naive", "ridge"),
    "strategies": ("multi-output", "direct", "recursive"),
    "networks": (*NETWORKS, "window-lstm", "bidirectional-lstm"),
    "none": (),
}


def choose(names: Iterable[str], streamer: Served) -> dict[str, Contender]:
    """The contenders with these names, or in groups with these names. `streamer` must be run before them."""
    settings = streamer.trainer.settings

    def ungated(**shape: Any) -> Callable[[], Contender]:
        shaped = settings.model_copy(update={"network": settings.network.model_copy(update=shape)})
        return lambda: Served(Trainer(shaped, gated=False))

    makers: dict[str, Callable[[], Contender]] = {
        "last-value": lambda: baselines.last_value,
        "seasonal-naive": lambda: baselines.seasonal_naive,
        "ridge": lambda: baselines.ridge,
        "starter": lambda: starter(settings),
        "reset": lambda: reset(streamer.trainer),
        "multi-output": ungated(),
        "direct": lambda: Direct(settings),
        "recursive": lambda: Recursive(settings),
        **{name: ungated(**shape) for name, shape in NETWORKS.items()},
        "window-lstm": lambda: windowed.window_lstm,
        "bidirectional-lstm": lambda: windowed.bidirectional_lstm,
    }
    groups = {**_GROUPS, "all": tuple(makers)}
    wanted = [member for name in names for member in groups.get(name, [name])]
    for name in wanted:
        if name not in makers:
            nearest = difflib.get_close_matches(name, [*groups, *makers], 1, 0)[0]
            raise StreamerError(
                f"No contender is called {name!r}. The nearest is {nearest}. "
                f"--compare takes {', '.join(makers)}, and the groups {', '.join(groups)}."
            )
    return {name: make() for name, make in makers.items() if name in wanted}
