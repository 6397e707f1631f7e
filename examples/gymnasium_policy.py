"""A policy for a gymnasium environment, as a formula. It needs `pip install "ntdeap[gymnasium]"`."""

import gymnasium

import ntdeap

problem = ntdeap.load_problem("gymnasium", id="CartPole-v1")
toolbox = ntdeap.make_toolbox(problem, seed=0)
result = ntdeap.evolve(toolbox, max_evaluations=400)
print(ntdeap.formula(result.model, digits=3))

act, environment = problem.policy(toolbox.compile(result.best)), gymnasium.make("CartPole-v1")
(observation, _), steps, over = environment.reset(seed=123), 0, False
while not over:
    observation, _, fell, timed_out, _ = environment.step(act(observation))
    steps, over = steps + 1, fell or timed_out
print(f"mean return {-result.test_error:.0f}; one more episode lasted {steps} steps")
