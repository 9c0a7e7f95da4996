name: vdn
