"""A controller's mean return in gymnasium, whose episodes the search never saw."""

import gymnasium

import ntdeap

# The environment, what turns an output into its action, and the mean return that passes.
TASKS = {
    "pole": ("CartPole-v1", lambda output: int(output > 0), 500),
    "pendulum": ("Pendulum-v1", lambda output: [output], -200),
}


def mean_return(task, tree):
    name, action, _ = TASKS[task]
    environment, total = gymnasium.make(name), 0.0
    f = ntdeap.TreeFunction(tree, environment.observation_space.shape[0])
    for episode in range(100):
        (state, _), over = environment.reset(seed=episode), False
        while not over:
            state, reward, fell, timed_out, _ = environment.step(action(f(*state)))
            total, over = total + reward, fell or timed_out
    return total / 100
