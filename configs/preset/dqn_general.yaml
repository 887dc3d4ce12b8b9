# @package _global_
# Any env, untuned: a normalised dueling network on 3-step returns. See docs/untuned.md.
defaults:
  - shared/replay
  - _self_

algo:
  epsilon_start: 0.5
  epsilon_end: 0.02
when:
  discrete:
    head:
      dueling: true
