# @package _global_
# One agent.
mixer: null
