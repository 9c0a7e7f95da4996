name: deterministic
hidden: ${model.hidden}
activation: ${model.activation}
init: ${model.init}
layer_norm: false
tanh: true
head_gain: 0.1
