from collections import deque

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from hypothesis import assume, given
from hypothesis import strategies as st

from tabiya.core.errors import UserError
from tabiya.domains.gridworld import envs, maps
from tabiya.domains.gridworld.domain import GRIDWORLD
from tabiya.domains.gridworld.networks import coordinate_tokens

IDS = ["tabiya/Open-v0", "tabiya/Cue-v0", "tabiya/Detour-v0"]


def find(grid, tile):
    return tuple(np.argwhere(grid == tile)[0])


def shortest_way(grid):
    """The actions to the object that pays, from the observation alone; None if there is no way."""
    goal = 4 if (grid == 6).any() else 3
    queue, seen = deque([(find(grid, 2), [])]), set()
    while queue:
        (row, column), way = queue.popleft()
        for action, to in enumerate(
            [(row - 1, column), (row, column + 1), (row + 1, column), (row, column - 1)]
        ):
            if to not in seen and 0 <= to[0] < grid.shape[0] and 0 <= to[1] < grid.shape[1]:
                seen.add(to)
                if grid[to] == goal:
                    return [*way, action]
                if grid[to] == 0:
                    queue.append((to, [*way, action]))
    return None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("id", IDS)
def test_gymnasiums_checker_passes(id):
    env = gymnasium.make(id)
    check_env(env.unwrapped)
    assert env.reset(seed=0)[0] in env.observation_space


@pytest.mark.parametrize("id", IDS)
def test_starts_are_random_and_each_is_solved_by_the_shortest_way(id):
    env, starts = gymnasium.make(id), set()
    for seed in range(300):
        grid = env.reset(seed=seed)[0]
        starts.add(grid.tobytes())
        way = shortest_way(grid)
        outcomes = [env.step(action)[1:4] for action in way]
        assert outcomes == [(0, False, False)] * (len(way) - 1) + [(1, True, False)]
        if "Detour" in id:
            assert len(way) > np.abs(np.subtract(find(grid, 2), find(grid, 3))).sum()
    assert len(starts) > 75


def test_walls_block_and_an_episode_times_out_after_ten_steps():
    env = gymnasium.make(envs.ANY_MAP, text="A#\n.O")
    start = env.reset(seed=0)[0]
    steps = [env.step(action) for action in [0, 1, 3] * 3 + [1]]
    assert all((step[0] == start).all() for step in steps)
    assert [step[1:4] for step in steps] == [(0, False, False)] * 9 + [(0, False, True)]


def test_the_cue_says_which_object_pays_and_the_other_ends_the_episode():
    grids = gymnasium.make_vec(envs.ANY_MAP, 200, text="OAOC")
    start = grids.reset(seed=0)[0][:, 0]
    _, rewards, ended, _, _ = grids.step(np.ones(200, int))
    assert ended.all()
    assert rewards.tolist() == (start[:, 3] - start[:, 2] == 2).tolist()
    assert len(np.unique(start, axis=0)) == 4


@given(st.lists(st.sampled_from("...#"), min_size=24, max_size=24), st.booleans())
def test_the_starts_are_exactly_the_solvable_ones(cells, cued):
    cells[0] = "C" if cued else cells[0]
    try:
        level = maps.parse_level("\n".join("".join(cells[n : n + 12]) for n in (0, 12)))
    except UserError:
        assume(False)
    free, starts = np.flatnonzero(level.tiles.ravel() == 0), set(map(tuple, level.starts))
    rng = np.random.default_rng(0)
    assume(len(free) >= 3)
    for _ in range(50):
        start = rng.choice(free, 3, replace=False)
        start[2] = start[2] if cued else -1
        way = shortest_way(envs.draw(level, start[None], np.zeros(1, int))[0])
        assert (tuple(start) in starts) == (way is not None and len(way) <= 10)


@pytest.mark.parametrize("name", maps.BUILT_IN)
def test_coordinates_tell_all_grids_apart(name):
    environment = GRIDWORLD.environment({"level": name})
    grids = gymnasium.make_vec(environment.id, 3000, **environment.options).reset(seed=0)[0]
    tokens = coordinate_tokens(environment)
    encoded = tokens.tokenise(torch.from_numpy(grids))
    assert len(encoded.unique(dim=0)) == len(np.unique(grids, axis=0))
    assert (encoded.shape[1], int(encoded.max()) < tokens.vocabulary) == (tokens.length, True)


@pytest.mark.parametrize(
    "text", ["a.#\r\n\r\n..o\r\n", "My first level\n\n  A . #\n  . . O  ", "A;.;#\n.;.;O\n;;\n"]
)
def test_maps_as_people_type_them(text):
    level = maps.parse_level(text)
    assert (level.tiles.tolist(), level.starts.tolist()) == ([[0, 0, 1], [0, 0, 0]], [[0, 5, -1]])


def test_blanks_between_all_the_cells_of_a_map_are_not_floor(tmp_path):
    (path := tmp_path / "level.txt").write_text("A A O O\n")
    assert GRIDWORLD.environment({"level": str(path)}).shape == [1, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("...\n\n.X.", 'line 3: "X" is not a cell'),
        ("X.X.X\n.....", 'line 1: "X" is not a cell'),
        ("S..G\n....", 'line 1: "S" is not a cell'),
        ("SFFF\n....", 'line 1: "S" is not a cell'),
        ("...\n..", "line 2 has 2 cells"),
        ("C..\n..C", "line 2, cell 3: a level has one cue"),
        ("O.A\n###\n..A", "line 3, cell 3: with the agent here, nothing can be caught"),
        ("\nAO.........O", "line 2, cell 12: with the object here"),
        ("A.OC", "line 1, cell 1"),
        ("## #\nA OO\n## #", "line 1 has a gap"),
        ("A,,O\n#,,#", "line 1 has a gap"),
        ("##", "no floor"),
        ("\n", "no rows"),
        ("." * 17, "at most 16 by 16"),
    ],
)
def test_a_bad_map_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "mine.txt").write_text(text)
    with pytest.raises(UserError, match=f"mine.txt.*{message}"):
        GRIDWORLD.environment({"level": str(tmp_path / "mine.txt")})
