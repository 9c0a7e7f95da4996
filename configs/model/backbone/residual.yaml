# @package model
# A residual block with LayerNorm for each entry of model.hidden.
backbone: residual
