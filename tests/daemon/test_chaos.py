"""A short run of scripts/chaos, and proof that it can fail."""

import pytest

from testbed.chaos import Chaos, draw_faults

pytestmark = pytest.mark.usefixtures("kafka_installed", "redis_url")

SEED = 304
WITHOUT_THE_FENCE = """
import os
from streamer.service.duties import Duty
# Long enough not to stand in for the fence. But only this limit now ends a transaction that a worker leaves open.
os.environ["STREAMER_KAFKA__COMMIT_TIMEOUT"] = "45s"
fence = Duty._fence
Duty._fence = lambda self, partition: f"{fence(self, partition)}:{os.getpid()}"
"""
WITHOUT_THE_REPLAY = """
import os
from streamer.service.state import State
# Or a kill that came just after a checkpoint would leave nothing to replay.
os.environ["STREAMER_STATE__CHECKPOINT_EVERY"] = "1h"
State.replay = lambda self, batch: None
"""


def test_a_short_run_loses_doubles_and_changes_nothing(tmp_path):
    faults = draw_faults(seed=SEED, count=10)
    assert {"kill_worker", "freeze_worker", "swap_model_and_kill", "roll_back_redis", "flush_redis"} <= set(faults)

    verdict = Chaos(tmp_path, SEED, streams=200).run(faults, readings=30_000)

    assert verdict.faults == {}
    assert verdict.compared > 10_000


@pytest.mark.parametrize(
    ("sabotage", "fault", "harm"),
    [(WITHOUT_THE_FENCE, "freeze_worker", "doubled"), (WITHOUT_THE_REPLAY, "kill_worker", "different")],
    ids=["fence", "replay"],
)
def test_it_fails_without(tmp_path, sabotage, fault, harm):
    verdict = Chaos(tmp_path, seed=1, streams=200, code=sabotage).run([fault] * 2, readings=10_000)

    assert harm in verdict.faults
