# PyMARL's sizes.
name: qmix
width: 32
hidden: [64]
