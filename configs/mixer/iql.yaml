# Independent learners: nothing is mixed. Implicit Q-learning is algo=iql.
name: iql
