"""Any gymnasium environment as a simulation."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ntdeap import NtdeapError, Simulation, require_count

LONGEST_EPISODE = 10_000  # steps, for an environment that has no limit of its own
SCOUTING_EPISODES = 5  # of random actions
OVERDRIVE = 2.0  # a good controller is often at an action's limit, so outputs range further


def environment(
    id: Any = "CartPole-v1", episodes: int = 1, test_episodes: int = 30, **options: Any
) -> Simulation:
    """A gymnasium environment, by its `id`. The cost is minus the mean return of `episodes` episodes.

    `id` may also be an environment, or a function that makes one. `options` go to `gymnasium.make`.
    Continuous actions are the outputs, clipped. Of two discrete actions a positive output takes the second,
    and of more the largest output wins. The result's `policy(f)` is the function from observation to action.
    """
    require_count("episodes", episodes, 1, 10_000)
    require_count("test_episodes", test_episodes, 1, 10_000)
    player = Player(id, episodes, options)
    ranges, n_outputs = player.observed_ranges(), len(player.output_ranges)
    problem = Simulation(
        player,
        len(ranges),
        n_outputs,
        input_ranges=ranges,
        output_ranges=player.output_ranges,
        test=Player(id, test_episodes, options),
        output_names=["action"] if n_outputs == 1 else [f"action{k}" for k in range(n_outputs)],
    )
    problem.policy = player.policy  # type: ignore[attr-defined]
    return problem


class Player:
    """Plays episodes. Each process makes its own environment."""

    def __init__(self, source: Any, episodes: int, options: dict[str, Any]) -> None:
        self.source, self.episodes, self.options = source, episodes, options
        self._env: Any = None
        spaces, actions = _gymnasium().spaces, self.env.action_space
        self.is_discrete = isinstance(actions, spaces.Discrete)
        if self.is_discrete:
            self.output_ranges = np.array([(-1.0, 1.0)] * (1 if actions.n == 2 else actions.n))
        elif isinstance(actions, spaces.Box) and actions.dtype.kind == "f":
            bounds = np.column_stack([actions.low.ravel(), actions.high.ravel()]).astype(float)
            bounds[~(np.abs(bounds) < 1e30).all(axis=1) | (bounds[:, 0] == bounds[:, 1])] = -1, 1
            middles = bounds.mean(axis=1, keepdims=True)
            self.output_ranges = middles + OVERDRIVE * (bounds - middles)
        else:
            raise NtdeapError(f"the actions must be Discrete or a Box of real numbers, not {actions}")
        if not self.env.observation_space.is_np_flattenable:
            raise NtdeapError(
                f"the observations must be a fixed count of numbers: {self.env.observation_space}"
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_env": None}

    @property
    def env(self) -> Any:
        if self._env is None:
            gymnasium = _gymnasium()
            if isinstance(self.source, gymnasium.Env):
                self._env = copy.deepcopy(self.source)
            elif callable(self.source):
                self._env = self.source(**self.options)
            else:
                try:
                    self._env = gymnasium.make(self.source, **{"disable_env_checker": True} | self.options)
                except (gymnasium.error.Error, TypeError, ImportError, AssertionError) as error:
                    raise NtdeapError(f"gymnasium cannot make {self.source!r}: {error}") from None
        return self._env

    def _numbers(self, observation: Any) -> list[float]:
        if isinstance(observation, np.ndarray):
            return observation.ravel().tolist()
        return _gymnasium().spaces.flatten(self.env.observation_space, observation).tolist()

    def policy(self, f: Callable[..., Any]) -> Callable[[Any], Any]:
        """The action that the compiled tree `f` takes on an observation."""
        space, is_discrete, numbers = self.env.action_space, self.is_discrete, self._numbers
        # On a few numbers, Python's own min and max take a third of the time of numpy's.
        lows, highs = ([], []) if is_discrete else (space.low.ravel().tolist(), space.high.ravel().tolist())
        shape, dtype = space.shape, space.dtype

        def act(observation: Any) -> Any:
            outputs = f(*numbers(observation))
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            if math.isnan(sum(outputs)):
                raise FloatingPointError("the policy is undefined here")
            if is_discrete:
                return space.start + (outputs.index(max(outputs)) if len(outputs) > 1 else outputs[0] > 0)
            action = np.array([*map(min, map(max, outputs, lows), highs)], dtype)
            return action if len(shape) == 1 else action.reshape(shape)

        return act

    def _play(self, act: Callable[[Any], Any], seed: int) -> float:
        env, total = self.env, 0.0
        observation, _ = env.reset(seed=seed)
        for _ in range(getattr(env.spec, "max_episode_steps", None) or LONGEST_EPISODE):
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total += float(reward)
            if terminated or truncated:
                break
        return total

    def __call__(self, f: Callable[..., Any], seed: int) -> float:
        act, seeds = self.policy(f), np.random.SeedSequence(seed).generate_state(self.episodes).tolist()
        return -sum(self._play(act, each) for each in seeds) / self.episodes

    def observed_ranges(self) -> np.ndarray:
        """Of a few episodes of random actions, since the declared bounds are often far too wide."""
        space, seen = copy.deepcopy(self.env.action_space), []
        space.seed(0)

        def act(observation: Any) -> Any:
            seen.append(self._numbers(observation))
            return space.sample()

        for seed in range(SCOUTING_EPISODES):
            self._play(act, seed)
        return np.array([_usual_range(values) for values in np.array(seen, float).T])


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    """Twice the median distance from the centre, since the extremes are those of episodes gone wrong."""
    low, middle, high = np.quantile(values, [0.02, 0.5, 0.98])
    # A range that comes near 0 is centred there, which keeps offsets out of the formula.
    centre = middle if 0 < high - low < max(-low, high) / 2 else 0.0
    distances = np.abs(values - centre)
    distances = distances[distances > 1e-6 * distances.max()]  # a contact or a switch is mostly off
    reach = 2 * np.median(distances) if len(distances) else 1.0
    return centre - reach, centre + reach


def _gymnasium() -> Any:
    try:
        import gymnasium
    except ImportError:
        raise NtdeapError('this problem needs gymnasium: pip install "ntdeap[gymnasium]"') from None
    return gymnasium
