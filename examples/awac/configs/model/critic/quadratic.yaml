name: quadratic
hidden: ${model.hidden}
count: 2
