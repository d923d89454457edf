"""Fresh episodes with their frames compressed, for the objectives that learn from windows."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from tabiya.core.episodes import EpisodePlayer, SessionPlayer, by_episode, episode_sums
from tabiya.core.policy import Policy
from tabiya.data.frames import BLOCK_FRAMES, FrameWriter


class Tape(NamedTuple):
    """One episode of N steps."""

    frames: list[bytes]  # as `compress_frames` gives them
    actions: np.ndarray  # [N]
    rewards: np.ndarray  # [N] raw
    stops: np.ndarray  # [N] True where no later reward counts


class Tapes(NamedTuple):
    """Several, end to end in arrays, as a stream carries them."""

    blocks: np.ndarray  # bytes
    block_sizes: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    stops: np.ndarray
    lengths: np.ndarray

    def episode_returns(self) -> np.ndarray:
        return episode_sums(self.rewards, self.lengths)

    def episodes(self) -> Iterator[Tape]:
        blocks = map(bytes, np.split(self.blocks, np.cumsum(self.block_sizes)[:-1]))
        parts = (np.split(part, np.cumsum(self.lengths)[:-1]) for part in self[2:5])
        for length, *steps in zip(self.lengths, *parts, strict=True):
            yield Tape(list(islice(blocks, -(-length // BLOCK_FRAMES))), *steps)


def play_tapes(
    player: EpisodePlayer,
    policy: Policy,
    epsilon: float = 0,
    persistence: float = 0,
    on_step: Callable[[], object] = lambda: None,
) -> Tapes:
    """In sessions. Frames are compressed as they come, since an episode's can take 190 MB."""
    count, steps = player.envs.num_envs, []
    writers = [FrameWriter() for _ in range(count)]
    for moves in player.moves(SessionPlayer(policy, count, player.rng, {}), epsilon, persistence):
        on_step()
        steps.append((moves.playing, *moves[2:]))
        for episode, state in zip(moves.playing, moves.states, strict=True):
            writers[episode].add(state)
    blocks = [block for writer in writers for block in writer.finish()]
    packed = np.frombuffer(b"".join(blocks), np.uint8), np.array(list(map(len, blocks)))
    return Tapes(*packed, *by_episode(steps))
