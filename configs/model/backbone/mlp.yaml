# @package model
# A stack of linear layers, each with an activation.
backbone: mlp
