# Any parallel environment registered with PettingZoo: set env.id.
