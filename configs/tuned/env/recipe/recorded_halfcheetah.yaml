# @package _global_
# The first value of each pair is for the recorded data, and makes a run of a few minutes on a CPU.
# The second is for any other data, and is the FQL paper's.
model:
  hidden: ${if_recorded:[256,256],[512,512,512,512]}
algo:
  lr: ${if_recorded:3.0e-3,3.0e-4}
  lr_schedule: ${if_recorded:cosine,constant}
trainer:
  steps: ${if_recorded:8000,1000000}
eval:
  episodes: ${if_recorded:30,10}
