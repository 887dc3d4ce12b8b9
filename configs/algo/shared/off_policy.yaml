# @package algo
# Settings of algorithms that learn from a replay buffer.
defaults:
  - agent
  - _self_

batch_size: 256 # transitions in each update
buffer_size: 1_000_000 # frames that the replay buffer holds
warmup_steps: 1000 # env steps of random actions before the first update
updates_per_step: 1.0 # gradient steps for each env step; may be a fraction
update_every: 1 # steps that each env takes between rounds of those
overlap: false # learn while a slow env steps; each action is then chosen one round of updates early
n_step: 1 # rewards summed before bootstrapping
n_step_lambda: 1.0 # the chance that each further one of them is summed, which mixes horizons
n_step_fade: null # env steps over which that chance falls to 0, as old data grows unlike the policy
tau: 0.005 # how far the target networks move towards the online ones at each update
max_return: null # env.normalize_reward scales down further until no discounted return exceeds this
image_shift: 0 # updates see each image moved at random by up to this many pixels
prioritized: false # replay transitions with large errors more often
priority_alpha: 0.6 # how strongly; 0 is uniform
priority_beta: 0.4 # how much of the resulting bias to correct at first; it rises to 1
hindsight: false # replay steps with goals that were reached later; auto is on for goal envs
hindsight_goals: future # any later step of the episode, or final
hindsight_fraction: 0.8 # of each batch that gets such a goal
