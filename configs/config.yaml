# The command line beats the preset, which beats the algorithm's defaults.
defaults:
  - _self_
  - algo: ppo
  - head: auto
  - encoder: auto
  - env: null # a file of your own; an env's name needs none
  - preset: null # the env's own, or else the algorithm's general one; preset=none leaves it out

steps: 100_000 # env steps over all envs, rounded up to a whole rollout
seed: 0 # fixes the whole run
name: null # names the run's folder under outputs/
out: null # the run folder itself (under -m, the sweep's); by default a new one under outputs/
device: auto # cpu, cuda, cuda:1 or 1; auto takes a GPU if there is one and the networks are large
threads: auto # CPU threads for torch; auto takes one for small networks and more for large ones
compile: auto # true or false; auto compiles all but short runs, where that is safe
init_from: null # a run or checkpoint whose weights and normalisers to start from
baseline: null # a run, random or module:function, to score on the same episodes as the policy
demos: null # a Minari dataset, by folder or local id, to clone first; steps=0 ends there
trust: false # let someone else's run import the code that it names
max_time: null # finish after training for this many seconds
target_return: null # finish once a periodic evaluation reaches this mean return
callbacks: [] # import paths of functions to call at each log; what they return is logged too

env:
  id: ??? # set by env=NAME: a short name, a Gymnasium id, module:EnvId or module:EnvClass
  kwargs: {} # for the env's constructor
  wrappers: [] # import paths, or {_target_: path, argument: value}; the first is innermost
  max_episode_steps: null # a time limit in place of the env's own
  num_envs: 1 # copies stepped together; at most 65,536
  vectorizer: auto # sync, async, native or envpool; auto is the fastest that can resume exactly
  frame_stack: auto # how many frames the policy sees; auto is 4 for Atari and otherwise 1
  image_layout: auto # channels_first, channels_last, or flat to keep images away from the CNN
  critic_only: null # [KEY,...] of a Dict observation that critics see and the policy does not
  normalize_obs: false # by a running mean and standard deviation, which are saved with the policy
  normalize_reward: false # by the running standard deviation of the discounted return
  atari_preprocessing: auto # 84x84 grey, 4 frames a step, no-op starts; auto is on for Atari
  clip_reward: auto # to [-1, 1], for learning only; auto is on with Atari preprocessing
  life_loss_ends: false # learn as if losing one of info["lives"] ended the episode
  info_keys: [is_success] # values of an episode's last info, to log and to report in eval
  restore: auto # on resume; replay plays the episode's actions again, never starts afresh

imitation: # of demos
  lr: 2e-3 # cloning's first rate, which halves whenever the held-out loss stalls
  max_updates: 20_000 # of cloning
  held_out: 0.1 # of the episodes, or of the steps where there are fewer than 10 episodes
  noise: 0.2 # the clone's: at most this std where bounds are -1 and 1; this chance of any choice
  critic_warmup: auto # updates before the policy learns; auto is a tenth of the run, at most 2,000
  weight: auto # imitation's rate in training, as a multiple of the policy's; auto is 0.3 or 1
  half_life: 10_000 # updates in which that weight halves
  fraction: 0.25 # of each off-policy batch that is demonstrations

eval:
  # Env steps between evaluations; 0 leaves only the final one. auto is 1,000 for each env or a
  # quarter of the run, whichever is less, and at least 25,000.
  every: auto
  episodes: 10
  deterministic: true # false samples actions as training does
  num_envs: auto # episodes played at once; auto is 16 for stock envs and otherwise env.num_envs
  max_steps: auto # cuts an episode short; auto is the env's time limit, or else 10,000
  video: false # log a clip of each evaluation to TensorBoard
  env: {} # id, kwargs, wrappers, max_episode_steps or info_keys, where evaluation's differ

checkpoint:
  # Env steps between checkpoints; 0 leaves only the final one. auto is 50,000, but no sooner than
  # 5 seconds after the last.
  every: auto
  minutes: 10 # the longest wait between checkpoints, however slow the steps
  keep: 2 # how many of the latest to keep, besides the best
  replay: true # save the replay buffer; without it, a resumed run refills the buffer first

log:
  # Env steps between points on the curves. auto is 250 for each env or a tenth of the run,
  # whichever is less, and at least 1,000.
  every: auto
  trackers: [] # also send the run to wandb, mlflow or both, as their environment variables say
