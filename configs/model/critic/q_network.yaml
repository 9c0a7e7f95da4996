name: q_network
hidden: ${model.hidden}
activation: ${model.activation}
init: ${model.init}
layer_norm: ${model.critic_layer_norm}
