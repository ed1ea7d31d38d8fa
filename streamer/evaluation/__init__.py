"""Walk-forward backtests of the engine that serves."""

from streamer.evaluation.folds import Contender, Fold, Guess
from streamer.evaluation.report import write_report
from streamer.evaluation.results import Backtest
from streamer.evaluation.walk import backtest

__all__ = ["Backtest", "Contender", "Fold", "Guess", "backtest", "write_report"]
