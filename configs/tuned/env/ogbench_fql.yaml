# @package _global_
defaults:
  - recipe/ogbench
  - _self_

# Settings from the FQL authors' README, by the start of the task's name. Other tasks get FQL's defaults.
# With sparse rewards, puzzle-3x3 gets the α for chunks in table 4 of arXiv 2507.07969, which is 300.
algo:
  alpha: >-
    ${by_prefix:${env.id},{humanoidmaze-medium-navigate:30, humanoidmaze-large-navigate:30, cube-single-play:300,
    cube-double-play:300, scene-play:300, puzzle-3x3-play:${if_true:${dataset.sparse},300,1000},
    puzzle-4x4-play:1000, visual-cube-single-play:300, visual-cube-double-play:100, visual-scene-play:100,
    visual-puzzle-3x3-play:300, visual-puzzle-4x4-play:300},10}
  q_agg: ${by_prefix:${env.id},{antmaze-large-navigate:min, antmaze-giant-navigate:min},mean}
env:
  caveat: >-
    ${by_prefix:${env.id},{antmaze-large-navigate:null, antmaze-giant-navigate:null, humanoidmaze-large-navigate:null,
    humanoidmaze-medium-navigate:${if_true:${trainer.online_steps},'To compare with the FQL paper online, set algo.alpha=100.',null},
    antsoccer-arena-navigate:${if_true:${trainer.online_steps},'To compare with the FQL paper online, set algo.alpha=30.',null},
    cube-single-play:null, cube-double-play:null,
    scene-play:null, puzzle-3x3-play:null, puzzle-4x4-play:null, visual-cube-single-play:null,
    visual-cube-double-play:null, visual-scene-play:null, visual-puzzle-3x3-play:null, visual-puzzle-4x4-play:null},
    'The FQL paper has no settings for this task. Tune algo.alpha before you compare.'}
