"""Learning from its own play: the feed, and playing for itself where there are no actors."""

import copy
import math
from collections.abc import Callable

from tabiya.core.episodes import EpisodePlayer
from tabiya.core.policy import Policy
from tabiya.core.registry import find
from tabiya.data.buffers import Buffer, StepBuffer, WindowBuffer
from tabiya.data.pools import Augmentation
from tabiya.data.replay import ReplayFeed, Rollout, play_for_replay
from tabiya.learn.build import build_policy, window_of
from tabiya.learn.loop import Learner
from tabiya.learn.objectives.returns import ReturnRange
from tabiya.learn.settings import RunSettings


def replay_feed(
    next_rollout: Callable[[], Rollout], settings: RunSettings, totals: dict[str, float]
) -> ReplayFeed:
    spec, online = settings.spec, settings.online
    assert online and spec.environment
    shared = spec.environment, online.replay_frames, online.discount
    if window := window_of(spec):
        augmentation = Augmentation(settings.train.shift, settings.train.rotate)
        clips = find("domain", spec.domain).clips_rewards
        buffer: Buffer = WindowBuffer(*shared, window, augmentation, clips)
    else:
        span = -math.inf, math.inf
        if issubclass(find("objective", spec.objective["name"]).Settings, ReturnRange):
            span = spec.objective["low"], spec.objective["high"]
        buffer = StepBuffer(*shared, span)
    return ReplayFeed(next_rollout, online, buffer, settings.seed, totals)


def local_rollouts(
    learner: Learner, settings: RunSettings, player: EpisodePlayer
) -> Callable[[], Rollout]:
    online, in_sessions = settings.online, learner.objective.needs_history
    assert online
    lasting = None if in_sessions else current_policy(learner, settings)

    def play() -> Rollout:
        policy = lasting or current_policy(learner, settings)
        played = play_for_replay(player, policy, in_sessions, online.exploration_at(learner.step))
        return Rollout(played, learner.step)

    return play


def current_policy(learner: Learner, settings: RunSettings) -> Policy:
    """One that keeps sessions takes over its objective, so it gets a copy. Others follow along."""
    objective = learner.objective
    own = copy.deepcopy(objective) if objective.needs_history else objective
    return build_policy(own, settings.spec, learner.hardware, "local")
